"""Comparing a user's function with one of ours, over layouts and the edges of blocks."""

import traceback
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Executor
from dataclasses import replace
from functools import partial
from itertools import product
from math import prod
from typing import Any

import numpy as np

from layoutkit.cases import Case
from layoutkit.cases.generate import COMMON_TAGS
from layoutkit.cases.table import row_of
from layoutkit.comparison.report import Mismatch, Report, gravest
from layoutkit.comparison.tolerance import Tolerance
from layoutkit.comparison.values import Saved
from layoutkit.dispatch.checked import referee_of
from layoutkit.layout import Layout
from layoutkit.problems.base import choice, words
from layoutkit.tensors import as_tensor

_LEAST_BLOCK = 8  # a kernel for a plain layout still works a vector at a time


def sweep(
    function: Callable[..., Any],
    operation: str | Callable[..., Any] | Case | Iterable[Case],
    layouts: Sequence[str] | str = COMMON_TAGS,
    *,
    weights: str | None = None,
    reqs: Sequence[str] = (),
    executor: Executor | None = None,
    rtol: float | None = None,
    atol: float | None = None,
    **options: Any,
) -> Report:
    """Compare `function` with an operation, and raise `Mismatch` with the report of the smallest case that fails.

    The cases have each number of channels from 1 to two blocks and one more, in each of the `layouts`, with weights in
    the layout `weights`. In place of the operation, give a list of cases to run just those.

    `function` is called as the operation is: with tensors, and with the `options` and the case's geometry as keywords.
    For each of `reqs`, such as `["write", "add"]`, it also gets `out=` and `req=`. Any `concurrent.futures` executor
    spreads the work.

    >>> lk.testing.sweep(lambda x, kind: np.maximum(x, 0), lk.activation, "nChw8c", kind="relu")
    OK all 17 cases agree; the largest error is 0
    """
    __tracebackhide__ = True  # pytest then points at the caller's line
    if isinstance(operation, str) or callable(operation):
        name = operation if isinstance(operation, str) else operation.__name__
        cases = [case for tag in words(layouts) for case in _edges(name, tag, weights, options)]
    else:
        cases = [case.with_options(**options) for case in ([operation] if isinstance(operation, Case) else operation)]
    if not cases:
        raise ValueError("sweep: there are no cases to run; give at least one layout or case")
    cases.sort(key=lambda case: sum(prod(shape) for shape in case.shapes if shape))
    requests = [choice("sweep: each of reqs", req, ("write", "add")) for req in words(reqs)]
    trials = list(product(cases, requests if requests else (None,)))
    reports = []
    for report in (executor.map if executor else map)(partial(_try, function, Tolerance(rtol, atol), options), trials):
        if not report.ok:
            raise Mismatch(report)
        reports.append(report)
    worst = gravest(reports)
    return replace(
        worst, summary=f"all {len(trials)} cases agree; the largest error is {worst.max_error:.3g}", details=()
    )


def _edges(operation: str, tag: str, weights: str | None, options: dict[str, Any]) -> list[Case]:
    """Each kind of channel takes every count, alone and together with the other."""
    template = row_of(operation).notation.template
    formats = [Layout(given, (1, 1, 1, 1)).format for given in (tag, weights)]
    block = max(_LEAST_BLOCK, *(format.block_size(axis) for format in formats for axis in (0, 1)))
    pairs = [
        pair
        for n in range(1, 2 * block + 2)
        for pair in ((n, n), (n, block), (block, n))[: 3 if "{k}" in template else 1]
    ]
    texts = dict.fromkeys(template.format(c=c, k=k) for c, k in pairs)
    return [Case.parse(text, operation, **options).in_layout(tag, weights) for text in texts]


def _try(
    function: Callable[..., Any], tolerance: Tolerance, options: dict[str, Any], trial: tuple[Case, str | None]
) -> Report:
    case, req = trial
    return _compare(function, tolerance, options, case, req).noting(
        f"the smallest case that fails is {case!r}" + (f", with req={req!r}" if req else ""),
        "to repeat it, pass [case] to sweep in place of the operation; case.tensors() makes its inputs",
    )


def _compare(
    function: Callable[..., Any], tolerance: Tolerance, options: dict[str, Any], case: Case, req: str | None
) -> Report:
    problem, operands = case.problem, case.tensors()
    count = len(problem.results)
    positional, named = case.arguments(operands)
    named = options | named | ({"layout": case.result_layout} if case.result_layout and not req else {})
    outs = case.outs(req) if req else ()
    added = [out.gather().copy() for out in outs] if req == "add" else [None] * count
    if req:
        named |= {"out": outs[0] if problem.single else outs, "req": req}
    inputs = {name: Saved(x) for name, x in zip(case.input_names, operands, strict=True) if x is not None}

    def failure(what: str, *details: str) -> Report:
        return Report("mismatch", f"{case.operation}: the function {what}", np.inf, details=details)

    try:
        returned = function(*positional, **named)
    except Exception as error:  # the smallest case that raises is as useful as the smallest that is wrong
        return failure(f"raised {error!r}", "".join(traceback.format_tb(error.__traceback__)[1:]).strip())
    results = outs or (returned if isinstance(returned, tuple | list) and not problem.single else [returned])
    if len(results) != count or any(y is None for y in results):
        return failure(f"must return {', '.join(result.name for result in problem.results)}")
    if changed := [name for name, saved in inputs.items() if saved.changed]:
        return failure(f"changed its input {changed[0]}")
    referee = referee_of(problem, operands, [True] * count, added, tolerance)
    return referee.judge([as_tensor(y) for y in results], referee.direct, ("the function", "layoutkit"))
