"""`backend="check"`: a call that runs on both backends, and delivers Numba's results only if oneDNN's agree."""

import inspect
import traceback
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from layoutkit.comparison.operations import altered, known_difference
from layoutkit.comparison.report import Mismatch, Report, describe_padding
from layoutkit.comparison.results import Referee
from layoutkit.comparison.tolerance import Tolerance
from layoutkit.comparison.values import POISON, Array, Saved, filled, stored
from layoutkit.dispatch import mode
from layoutkit.dispatch.backends import step_of
from layoutkit.dispatch.call import Call
from layoutkit.errors import Unsupported
from layoutkit.placement import dense
from layoutkit.plan import Request, Target
from layoutkit.problems import Problem
from layoutkit.steps import Step
from layoutkit.storage import S, Storage
from layoutkit.threads import get_num_threads

_OTHER_POISON = 0xFE  # for oneDNN's results, so that two that were never written do not agree


class Unchecked(UserWarning):
    """Under `backend="check"`, oneDNN could not run an operation, so Numba's result has had no second opinion."""


class Run(NamedTuple):
    """What one backend did."""

    implementation: str
    seconds: float  # hidden reorders included


class Verdict(NamedTuple):
    report: Report
    numba: Run
    onednn: Run | None


@dataclass
class Audit:
    """While one is `recording`, checked calls add their verdicts to it, and neither raise nor warn."""

    tolerance: Tolerance = field(default_factory=Tolerance)
    float64: bool = False  # compare with float64 where oneDNN cannot run
    warm: bool = False  # run twice, so that the times mean something
    seed: int = 0  # for the line that repeats a mismatch
    verdicts: list[Verdict] = field(default_factory=list)
    overwritten: list[Saved] = field(default_factory=list)  # each `out`, as it was before the call

    @contextmanager
    def recording(self) -> Iterator[None]:
        token = _audit.set(self)
        try:
            yield
        finally:
            _audit.reset(token)


_audit: ContextVar[Audit | None] = ContextVar("layoutkit audit", default=None)


class CheckedCall(Call):
    def __init__(self, request: Request[Problem], policy: mode.Policy, options: tuple[Any, ...]) -> None:
        super().__init__(replace(request, direct=True), "numba", traced=True)
        self.options, self.short_result = options, None  # every call must come to `__call__`
        self.peer: Call | None = None
        try:
            direct = replace(self.request, problem=altered(request.problem, algorithm="direct"))
            self.peer = Call(direct, "onednn", traced=True)
        except Unsupported as refusal:
            self.refusal = str(refusal)

    def endangered(self, inputs: Sequence[Any], outs: Sequence[Storage | None]) -> list[int]:
        return []  # both backends write to memory of their own

    def __call__(self, inputs: Sequence[Any], outs: Sequence[S | None], wrap: type[S]) -> list[S | None]:
        recording, targets = _audit.get(), self.request.targets
        audit, outs = recording or Audit(), outs or [None] * len(targets)
        added = [
            out.gather() if out is not None and t and t.add else None for out, t in zip(outs, targets, strict=True)
        ]
        results, verdict = self._check(inputs, added, audit)
        report, ran = verdict.report, step_of(self.request.problem.name, self.choice)
        seconds = sum(run.seconds for run in verdict[1:] if run)
        mode.announce(replace(ran, backend="check", seconds=seconds, reason=f"{report.status}: {report.summary}"))
        if recording:
            recording.verdicts.append(verdict)
            recording.overwritten += [Saved(out) for out, t in zip(outs, targets, strict=True) if out is not None and t]
        elif report.status == "mismatch":
            raise Mismatch(report)
        elif report.status == "unchecked":
            warnings.warn(f"unchecked {report.summary}", Unchecked, stacklevel=_callers_level())
        return [_deliver(result, out, wrap) for result, out in zip(results, outs, strict=True)]

    def _check(self, inputs: Sequence[Any], added: Sequence[Array | None], audit: Audit) -> tuple[list[Any], Verdict]:
        problem, targets = self.request.problem, self.request.targets
        ours, steps = _run_poisoned(self, inputs, added, POISON, audit.warm)
        numba, onednn = Run(self.choice.plan.implementation, sum(step.seconds for step in steps)), None
        referee = referee_of(problem, inputs, [target is not None for target in targets], added, audit.tolerance)
        if not any(target and target.placement.size for target in targets):
            report = Report("ok", "there is nothing to compute").about(problem.name)
        elif self.peer:
            theirs, steps = _run_poisoned(self.peer, inputs, added, _OTHER_POISON, audit.warm)
            onednn = Run(self.peer.choice.plan.implementation, sum(step.seconds for step in steps))
            report = referee.judge(ours, _gathered(theirs), ("numba", "onednn"), settle=True)
            if report.wrong_count and (difference := known_difference(problem, referee.arrays, added[0] is not None)):
                report = report.noting(f"a known difference: {difference}")
            for padding in filter(None, (describe_padding(y, "onednn") for y in theirs if y)):
                if report.ok:
                    report = replace(report, status="mismatch", summary=f"{problem.name}: onednn has non-zero padding")
                report = report.noting(padding)
            report = report.noting(*(step.reason for step in steps if step.backend == "numba"))
        elif audit.float64 and problem.dtype != np.float64:
            report = referee.judge(ours, referee.float64, ("numba", "float64"))
        else:
            report = Report("unchecked", f"only Numba ran, because {self.refusal}").about(problem.name)
        if report.status == "mismatch":
            from layoutkit.cases.commands import repeating  # only the table of cases knows the options by name

            report = report.noting(repeating(self.request, self.options, audit.seed))
        return ours, Verdict(report, numba, onednn)


def referee_of(
    problem: Problem,
    inputs: Sequence[Storage | None],
    wanted: Sequence[bool],
    added: Sequence[Array | None],
    tolerance: Tolerance,
) -> Referee:
    """A referee that computes on Numba in plain layouts, where a fault that depends on the layout cannot mislead it."""

    def solve(problem: Problem, arrays: Sequence[Array | None]) -> list[Array | None]:
        plain = [None if x is None else stored(x, None, Storage) for x in arrays]
        results = zip(problem.results, wanted, strict=True)
        targets = tuple(Target(dense(None, y.shape, problem.dtype)) if keep else None for y, keep in results)
        request = Request(
            problem, tuple(x.placement if x else None for x in plain), targets, get_num_threads(), direct=True
        )
        return _gathered(Call(request, "numba", traced=False)(plain, (), Storage))

    return Referee(problem, inputs, added, solve, tolerance)


def _run_poisoned(
    call: Call, inputs: Sequence[Any], added: Sequence[Array | None], poison: int, warm: bool
) -> tuple[list[Storage | None], list[Step]]:
    for _ in range(2 if warm else 1):
        outs = [delivery and filled(delivery.placement, poison) for delivery in call.deliveries]
        for out, old in zip(outs, added, strict=True):
            if out and old is not None:
                out.scatter(old)
        with mode.privately_observed() as steps:
            Call.__call__(call, inputs, outs, Storage)
    return outs, steps


def _callers_level() -> int:
    """How far up the stack the line that called the operation is."""
    modules = (frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(inspect.currentframe()))
    return next((level for level, name in enumerate(modules) if not name.startswith("layoutkit.")), 1)


def _gathered(results: Sequence[Storage | None]) -> list[Array | None]:
    return [None if y is None else y.gather() for y in results]


def _deliver(result: Storage | None, out: S | None, wrap: type[S]) -> S | None:
    if result is None:
        return None
    if out is None:
        return wrap(result.placement, result.address, result.owner)
    Saved(result).write_to(out)
    return out
