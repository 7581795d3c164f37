"""The outcome of a comparison, in numbers and in words."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np

from layoutkit.comparison.patterns import Evidence
from layoutkit.comparison.tolerance import errors
from layoutkit.comparison.values import Array
from layoutkit.drawing import error_map_html, page
from layoutkit.layout import Layout
from layoutkit.storage import Storage

Status = Literal["ok", "mismatch", "unchecked"]
Sides = tuple[str, str]  # what to call the actual values and the expected ones


@dataclass(frozen=True, repr=False)
class Report:
    """What a comparison found. It is true if `ok`, prints as text, and shows a map of the errors in Jupyter.

    >>> report = lk.compare([1.0, 2.0, 3.5], [1.0, 2.0, 3.0])
    >>> report.ok, report.wrong_count, report.max_error, report.worst_index
    (False, 1, 0.5, (2,))
    """

    status: Status  # "unchecked" if there was no second opinion, which is not agreement
    summary: str
    max_error: float = 0.0  # absolute; infinite where only one side is NaN
    wrong_count: int = 0
    worst_index: tuple[int, ...] | None = None  # logical: of the largest error that is wrong, or else of the largest
    worst_offset: int | None = None  # the same element in the actual tensor's memory
    details: tuple[str, ...] = ()  # the worst element, the pattern, which side is off, and how to repeat the case
    layout: Layout | None = None  # of the actual tensor
    wrong: Array | None = field(default=None, compare=False)  # of a mismatch: a mask in logical order
    dirty: Array | None = field(default=None, compare=False)  # and the offsets of non-zero padding

    @property
    def ok(self) -> bool:
        """Whether the comparison was made, and passed."""
        return self.status == "ok"

    def about(self, subject: str) -> "Report":
        return replace(self, summary=f"{subject}: {self.summary}")

    def noting(self, *details: str | None) -> "Report":
        return replace(self, details=tuple(dict.fromkeys([*self.details, *filter(None, details)])))

    def __bool__(self) -> bool:
        return self.ok

    def __repr__(self) -> str:
        return "\n  ".join([f"{self.status.upper()} {self.summary}", *self.details])

    def _repr_html_(self) -> str:
        parts = [page.code("\n".join(self.details))] if self.details else []
        if self.layout is not None and self.wrong is not None:
            parts.append(error_map_html(self.layout, self.wrong, self.worst_index, self.dirty))
        return page.card(f"{self.status.upper()} {self.summary}", *parts)


class Mismatch(AssertionError):
    """Two results differ. Its `report` says where and why.

    >>> try:
    ...     lk.testing.assert_close([1.0, 5.0], [1.0, 2.0])
    ... except lk.Mismatch as mismatch:
    ...     mismatch.report.worst_index
    (1,)
    """

    def __init__(self, report: Report) -> None:
        super().__init__(report)
        self.report = report


Report.__module__ = Mismatch.__module__ = "layoutkit"


def examine(actual: Storage, expected: Array, allowed: Array, sides: Sides, layouts: Sequence[Layout] = ()) -> Report:
    """Compare every element, and the padding. `layouts` are others whose blocks may explain the errors."""
    placement, values = actual.placement, actual.gather()
    if values.shape != expected.shape:
        hint = "; shapes are in logical order, whatever the layout" if values.size == expected.size else ""
        return Report(
            "mismatch", f"{sides[0]} has shape {values.shape}, but {sides[1]} has {expected.shape}{hint}", np.inf
        )
    if not values.size:
        return Report("ok", f"{sides[0]} and {sides[1]} are both empty", layout=placement.layout)

    allowed = np.broadcast_to(allowed, values.shape)
    error, wrong = errors(values, expected, allowed)
    count, dirty = int(wrong.sum()), _non_zero_padding(actual)
    worst = tuple(map(int, np.unravel_index((np.where(wrong, error, -1) if count else error).argmax(), error.shape)))
    offset = sum(axis.offset(i) for axis, i in zip(placement.axes, worst, strict=True))
    largest = float(error.max())
    summary = f"{sides[0]} and {sides[1]} agree on all {values.size:,} elements; the largest error is {largest:.3g}"
    report = Report("ok", summary, largest, count, worst, offset, layout=placement.layout)
    if count:
        summary = f"{sides[0]} and {sides[1]} differ in {count:,} of {values.size:,} elements"
        report = report.noting(
            f"the worst is at index {worst}, offset {offset} of {placement.describe()}: "
            f"{sides[0]} has {values[worst]!s} and {sides[1]} has {expected[worst]!s}, "
            f"allowed error {allowed[worst]:.2g}",
            *Evidence(actual, values, expected, allowed, wrong, [placement.layout, *layouts], sides).describe(),
        )
    elif dirty.size:
        summary = f"the elements agree, but {sides[0]} has non-zero padding"
    else:
        return report
    report = replace(report, status="mismatch", summary=summary, wrong=wrong, dirty=dirty)
    return report.noting(describe_padding(actual, sides[0]))


def _non_zero_padding(storage: Storage) -> Array:
    offsets = storage.dirty_padding()
    return offsets[storage.memory()[offsets] != 0] if offsets.size else offsets  # -0.0 does no harm


def describe_padding(storage: Storage, side: str) -> str | None:
    dirty, placement = _non_zero_padding(storage), storage.placement
    if not dirty.size:
        return None
    return (
        f"{dirty.size:,} of the {placement.layout.size - placement.size:,} padding slots of {side} are not zero, "
        f"first offset {dirty[0]}, which holds {storage.memory()[dirty[0]]!s}; oneDNN would read them as data"
    )


def gravest(reports: Sequence[Report]) -> Report:
    """The first mismatch; or else the first that is unchecked; or else the one with the largest error."""
    return max(reports, key=lambda r: (r.status == "mismatch", r.status == "unchecked", r.max_error if r.ok else 0))
