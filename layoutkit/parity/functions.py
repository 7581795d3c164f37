"""Running a user's function on both backends."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from numbers import Number
from typing import Any

import numpy as np

from layoutkit.arrays import as_array
from layoutkit.cases import OPERATIONS
from layoutkit.comparison.report import Report, examine, gravest
from layoutkit.comparison.tolerance import ASSUMED_TERMS, Tolerance
from layoutkit.comparison.values import Saved, stored
from layoutkit.dispatch import mode
from layoutkit.dispatch.checked import Audit
from layoutkit.errors import Unsupported
from layoutkit.steps import Step
from layoutkit.tensors import Tensor, as_tensor


def cross_check(
    function: Callable[..., Any], /, *args: Any, rtol: float | None = None, atol: float | None = None, **kwargs: Any
) -> Report:
    """Run `function(*args, **kwargs)` on both backends, and report on the first operation that disagrees.

    Each operation is compared on the same inputs, and then the function's results after a whole run on each backend.
    The arguments, and every `out`, are left as they were. The report is "unchecked", and not `ok`, if oneDNN could not
    run an operation. `rtol` and `atol` are as in `compare`.

    >>> x, w = np.ones((1, 20, 5, 5), "float32"), np.ones((8, 20, 3, 3), "float32")
    >>> lk.cross_check(lk.conv, lk.tensor(x, "nChw8c"), w, padding=1)
    OK conv: numba and onednn agree on all 200 elements; the largest error is 0
    """
    audit, steps = Audit(Tolerance(rtol, atol)), list[Step]()

    def run() -> list[tuple[str, Tensor]]:
        with _restoring([x for _, x in _leaves([args, kwargs])], audit):
            results = [(name, as_tensor(y)) for name, y in _leaves(function(*args, **kwargs))]
            return [(name, stored(y.gather(), y.layout, Tensor)) for name, y in results]

    with audit.recording(), mode.changed(steps.append, backend="check", direct=True):
        ours = run()
    reports = [verdict.report for verdict in audit.verdicts]
    named = [step for step in steps if step.backend != "check" and not step.hidden]
    # A tensor's own copies, as in `.numpy()`, always run on Numba. They count only if nothing else ran.
    named = [step for step in named if step.operation != "reorder" or not reports]
    reports += [
        Report("unchecked", f"{step.operation}: the function runs it on {step.backend} by name") for step in named
    ]
    if not reports:
        return Report("unchecked", "the function ran no layoutkit operation in this thread, so nothing was compared")
    if any(function is row.function for row in OPERATIONS.values()):
        return gravest(reports)
    if not all(reports):
        return _first_fault(reports)

    report = gravest(reports)
    try:
        with mode.changed(backend="onednn", direct=True):
            theirs = run()
    except Unsupported as refusal:  # such as Winograd by name, which was compared with oneDNN's direct convolution
        return report.noting(f"each operation agrees, but the whole function cannot run on oneDNN: {refusal}")
    # Each operation's rounding is carried through those after it.
    whole = _compare_results(ours, theirs, Tolerance(rtol, atol, ASSUMED_TERMS * len(reports))) if ours else report
    notes = [detail for step in reports for detail in step.details]
    agreement = f"each of its {len(reports)} operations agrees when both backends have the same inputs"
    return whole.noting(agreement if len(reports) > 1 or not whole else None, *notes)


def _first_fault(reports: list[Report]) -> Report:
    worst = gravest(reports)
    position = next(i for i, report in enumerate(reports, 1) if report is worst)
    agreed = [report for report in reports if report.ok]
    unchecked = [
        f"unchecked {report.summary}" for report in reports if report.status == "unchecked" and report is not worst
    ]
    if worst.status == "unchecked":
        worst = replace(worst, max_error=max((report.max_error for report in agreed), default=0.0))
    where = f"this is operation {position} of {len(reports)}, of which {len(agreed)} agree"
    return worst.noting(where if len(reports) > 1 else None, *unchecked)


def _compare_results(ours: list[tuple[str, Tensor]], theirs: list[tuple[str, Tensor]], tolerance: Tolerance) -> Report:
    if [name for name, _ in ours] != [name for name, _ in theirs]:
        return Report("mismatch", "the function returns a different set of results on each backend", np.inf)
    reports = []
    for (name, mine), (_, other) in zip(ours, theirs, strict=True):
        values = other.gather()
        allowed = tolerance.allowed(values, (mine.dtype, other.dtype))
        reports.append(examine(mine, values, allowed, ("numba", "onednn")).about(f"the function's result{name}"))
    return gravest(reports)


@contextmanager
def _restoring(arguments: list[Any], audit: Audit) -> Iterator[None]:
    """Undo the writes, the latest first. The function may also have reached an `out` through a closure."""
    tensors = [Saved(x) for x in arguments if isinstance(x, Tensor) and x.writable]
    arrays = []
    for x in arguments:
        with suppress(TypeError):  # no operation takes it, so none writes to it
            arrays += [] if isinstance(x, Tensor | Number) else [as_array(x)]
    copies = [(array, array.copy()) for array in arrays if array.flags.writeable]
    try:
        yield
    finally:
        for saved in reversed([*tensors, *audit.overwritten]):
            if saved.changed:
                saved.write_to(saved.storage)
        for array, copy in copies:
            if array.tobytes() != copy.tobytes():
                array[...] = copy


def _leaves(value: Any, name: str = "") -> Iterator[tuple[str, Any]]:
    """Each tensor, array and number within lists, tuples and dicts, with the subscripts that reach it."""
    if isinstance(value, Mapping | list | tuple):
        for key, item in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from _leaves(item, f"{name}[{key!r}]")
    elif isinstance(value, Number) or hasattr(value, "__dlpack__"):
        yield name, value
