"""Turning a call's arguments into a checked request: the problem, and where each result is to go."""

import reprlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from layoutkit.dtypes import CONVERTED
from layoutkit.layout import Layout
from layoutkit.memory import Block
from layoutkit.placement import Placement, dense
from layoutkit.plan import Request, Target
from layoutkit.problems import Operand, Problem, Result
from layoutkit.problems.base import choice
from layoutkit.threads import get_num_threads

REQUESTS = ("write", "add", "null")
_PROBED_BYTES = 2**30  # a result this large is allocated once before planning, so an impossible one fails at once


def build_request(
    kind: type[Problem],
    options: tuple[Any, ...],
    inputs: tuple[Placement | None, ...],
    layout: object,
    outs: tuple[Placement | None, ...],
    req: object,
    direct: bool,
) -> Request[Problem]:
    for position, placement in enumerate(inputs):
        if placement is None and kind.input_name(position) not in kind.optional:
            raise TypeError(f"{kind.input_name(position)} must be a tensor or an array, not None")
    if outs and outs[0] is not None:
        options = kind.given_out(options, outs[0].dtype)
    problem = kind.describe([x and Operand(x.shape, x.dtype) for x in inputs], *options)
    results = problem.results
    layouts = _for_each("layout", layout if isinstance(layout, tuple) else (layout,), results)
    reqs = _for_each("req", req if isinstance(req, tuple) else (req,) * len(results), results)
    wishes = zip(results, layouts, _for_each("out", outs, results), reqs, strict=True)
    targets = tuple(_target(problem, inputs, *wish) for wish in wishes)
    return Request(problem, inputs, targets, get_num_threads(), direct)


def _for_each(keyword: str, given: Sequence[Any], results: Sequence[Result]) -> tuple[Any, ...]:
    """One entry for each result. A lone entry is the first result's."""
    if len(given) > 1 and len(given) != len(results):
        names = ", ".join(result.name for result in results)
        raise ValueError(f"{keyword} has {len(given)} entries, but needs one for each result: {names}")
    return (*given, *[None] * (len(results) - len(given)))


def _target(
    problem: Problem,
    inputs: tuple[Placement | None, ...],
    result: Result,
    layout: Any,
    out: Placement | None,
    req: object,
) -> Target | None:
    req = choice("req", "write" if req is None else req, REQUESTS)
    if req == "null":
        return None
    free = layout == "any"
    chosen = None if layout is None or free else Layout(layout, result.shape)
    if out is not None:
        _check_out(problem, result, chosen, out, req)
        return Target(out, add=req == "add")
    if req == "add":
        raise ValueError(f"req='add' accumulates into out, but there is no out for {result.name}")
    like = None if result.like is None else inputs[result.like]
    if chosen is None and like is not None and len(like.shape) == len(result.shape):
        chosen = like.layout
    placement = dense(chosen and chosen.format, result.shape, problem.dtype)
    if placement.span[1] > _PROBED_BYTES:
        Block(placement.span[1])
    return Target(placement, free=free)


def _check_out(problem: Problem, result: Result, layout: Layout | None, out: Placement, req: str) -> None:
    if out.shape != result.shape:
        raise ValueError(f"out has shape {out.shape}, but {result.name} has shape {result.shape}")
    if out.dtype != problem.dtype:
        raise TypeError(f"out is {out.dtype}, but {result.name} is {problem.dtype}; convert one to the other's dtype")
    if layout is not None and layout != out.layout and not out.matches(dense(layout.format, out.shape, out.dtype)):
        raise ValueError(f"layout is {layout.name}, but out keeps its own, {out.layout.name}; give only one of them")
    if req == "add" and out.dtype.name not in CONVERTED:
        raise TypeError(f"req='add' cannot add {out.dtype}; it adds {', '.join(CONVERTED)}")
    if _repeats_elements(out):
        raise ValueError(f"elements of out share memory (its strides are {reprlib.repr(out.strides)}); pass a copy")


def _repeats_elements(out: Placement) -> bool:
    """Whether two indices have one offset, as in a broadcast array. Views of blocked layouts never do."""
    if out.strides is None or not out.size:
        return False
    if out.size * out.dtype.itemsize > out.span[1] - out.span[0]:
        return True
    reach = 0
    for stride, extent in sorted((abs(axis.stride), axis.extent) for axis in out.axes if axis.extent > 1):
        if stride <= reach:  # the axes interleave, which only counting can settle
            return stride == 0 or np.unique(out.offsets()).size < out.size
        reach += stride * (extent - 1)
    return False
