"""Comparing two answers to one problem. Knowing the problem gives a tolerance for each element, and more diagnoses."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from layoutkit.comparison.operations import Solve, allowances, altered
from layoutkit.comparison.report import Report, Sides, examine, gravest
from layoutkit.comparison.tolerance import Tolerance, close, errors
from layoutkit.comparison.values import Array, is_float, widened
from layoutkit.placement import dense
from layoutkit.problems import Problem
from layoutkit.storage import Storage

_FLOAT64 = np.dtype("float64")


@dataclass(frozen=True)
class Referee:
    """One call's inputs, and a way to compute other problems on them. A result that is skipped is `None`."""

    problem: Problem
    inputs: Sequence[Storage | None]
    added: Sequence[Array | None]  # what each result is added to
    solve: Solve
    tolerance: Tolerance

    @cached_property
    def arrays(self) -> list[Array | None]:
        return [None if x is None else x.gather() for x in self.inputs]

    @cached_property
    def direct(self) -> list[Any]:
        """The results, by direct convolution."""
        return self._plus_added(self.solve(altered(self.problem, algorithm="direct"), self.arrays))

    @cached_property
    def float64(self) -> list[Any]:
        """The results as computed in float64, by direct convolution, and then stored in their own dtype."""
        problem = altered(self.problem, dtype=_FLOAT64, source_dtype=_FLOAT64, algorithm="direct")
        results = self.solve(problem, [None if x is None else x.astype(_FLOAT64) for x in self.arrays])
        return [None if y is None else _narrowed(y, self.problem.dtype) for y in self._plus_added(results)]

    def _plus_added(self, results: Sequence[Any]) -> list[Any]:
        pairs = zip(results, self.added, strict=True)
        return [y if y is None or old is None else _narrowed(widened(y) + widened(old), y.dtype) for y, old in pairs]

    def judge(
        self, actual: Sequence[Storage | None], expected: Sequence[Array | None], sides: Sides, settle: bool = False
    ) -> Report:
        """The report of the worst result. With `settle`, float64 says which side of a mismatch is off."""
        if self.tolerance.overrides:
            allowed = [None if y is None else self.tolerance.allowed(y, ()) for y in expected]
        else:
            allowed = allowances(self.problem, self.arrays, expected, self.added, self.solve)
        layouts = [x.placement.layout for x in self.inputs if x is not None][:1]
        reports = []
        for position, (result, mine, theirs) in enumerate(zip(self.problem.results, actual, expected, strict=True)):
            if mine is None or theirs is None:
                continue
            limit: Any = allowed[position]
            report = examine(mine, theirs, limit, sides, layouts)
            if report.wrong_count:
                values = mine.gather()
                report = report.noting(*self._causes(position, (values, theirs), limit, sides))
                if settle and self.problem.dtype != _FLOAT64 and is_float(theirs.dtype):
                    report = report.noting(self._blame(position, (values, theirs), limit, sides))
            reports.append(
                report.about(self.problem.name if self.problem.single else f"{self.problem.name}, {result.name}")
            )
        worst = gravest(reports)
        others = [f"also {report.summary}" for report in reports if not report.ok and report is not worst]
        return replace(worst, max_error=max(report.max_error for report in reports)).noting(*others)

    def _causes(self, position: int, answers: tuple[Array, Array], allowed: Array, sides: Sides) -> Iterator[str]:
        """Mistakes in reading the call that would give exactly one of these answers."""
        old = self.added[position]
        for side, mine, theirs in zip(sides, answers, answers[::-1], strict=True):
            if old is not None and close(widened(mine) + widened(old), theirs, 2 * allowed):
                yield f"req='add' is ignored: {side} overwrote out, and did not add to it"
        for index, x in enumerate(self.inputs):
            if x is None or not x.placement.dense or len(x.placement.layout.blocks) != 2:
                continue
            layout = x.placement.layout
            swapped = dense(layout.format._replace(blocks=layout.blocks[::-1]), layout.shape, x.placement.dtype)
            arrays = [*self.arrays[:index], Storage(swapped, x.address, x.owner).gather(), *self.arrays[index + 1 :]]
            misread = self._plus_added(self.solve(self.problem, arrays))[position]
            for side, mine in zip(sides, answers, strict=True):
                if close(mine, misread, 2 * allowed) and not close(self.direct[position], misread, allowed):
                    name = self.problem.input_name(index)
                    yield f"blocks are swapped: {side} reads {name} as {swapped.describe()}, but it is {layout.name}"

    def _blame(self, position: int, answers: tuple[Array, Array], allowed: Array, sides: Sides) -> str:
        truth = self.float64[position]
        # The two differ by more than is allowed, so at least one is over half of that from the truth.
        found = [errors(answer, truth, allowed / 2) for answer in answers]
        off = [side for side, (_, wrong) in zip(sides, found, strict=True) if wrong.any()]
        distances = ", ".join(f"{side} by {error.max():.3g}" for side, (error, _) in zip(sides, found, strict=True))
        return f"float64 says that {f'{off[0]} is' if len(off) == 1 else 'both are'} off ({distances})"


def _narrowed(values: Array, dtype: np.dtype[Any]) -> Array:
    if dtype.kind in "iu":
        values = np.clip(np.rint(np.nan_to_num(values)), np.iinfo(dtype).min, np.iinfo(dtype).max)
    with np.errstate(over="ignore"):
        return values.astype(dtype)
