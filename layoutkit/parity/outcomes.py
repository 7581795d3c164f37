"""Checking cases from the table on both backends."""

from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, field, replace
from functools import partial

from layoutkit.cases import Case
from layoutkit.comparison.report import Report, Status
from layoutkit.dispatch.checked import Audit
from layoutkit.errors import Unsupported
from layoutkit.onednn import availability


@dataclass(frozen=True)
class Outcome:
    """How one case went. Two outcomes are equal if all but their times are."""

    case: Case
    report: Report
    implementation: str | None = None  # oneDNN's, if it ran
    numba_implementation: str | None = None
    numba_seconds: float | None = field(default=None, compare=False)  # warm, with any hidden reorders
    onednn_seconds: float | None = field(default=None, compare=False)

    @property
    def status(self) -> Status:
        return self.report.status

    @property
    def max_error(self) -> float:
        return self.report.max_error

    @property
    def reason(self) -> str:
        """Why the case is unchecked, or else the text of the report."""
        return self.report.summary if self.status == "unchecked" else str(self.report)


def check_case(case: Case, seed: int = 0, req: str | Sequence[str] = "write") -> Outcome:
    """Run a case on both backends, with seeded inputs and poisoned outputs. Without oneDNN, compare with float64.

    >>> from layoutkit.cases import Case
    >>> lk.testing.check_case(Case.parse("mb1ic20ih8oc8kh3ph1").in_layout("nChw8c")).status
    'ok'
    """
    audit = Audit(float64=not availability(), warm=True, seed=seed)
    count = len(case.problem.results)
    reqs = (req,) * count if isinstance(req, str) else tuple(req) * (count if len(req) == 1 else 1)
    if len(reqs) != count:
        raise ValueError(f"req has {len(reqs)} entries, but {case.operation} has {count} results")
    outs = case.outs(reqs, seed) if "add" in reqs else None
    try:
        with audit.recording():
            case.run(case.tensors(seed, constants=True), out=outs, req=reqs, backend="check")
    except Unsupported as refusal:
        return Outcome(case, Report("unchecked", f"Numba cannot run it: {refusal}"))
    ((report, numba, onednn),) = audit.verdicts
    report = replace(report, wrong=None, dirty=None)  # many outcomes may be kept, or sent between processes
    theirs = (onednn.implementation, onednn.seconds) if onednn else (None, None)
    return Outcome(case, report, theirs[0], numba.implementation, numba.seconds, theirs[1])


def check_cases(
    cases: Iterable[Case], seed: int = 0, req: str | Sequence[str] = "write", executor: Executor | None = None
) -> Iterator[Outcome]:
    """The outcome of each case, in order. Any `concurrent.futures` executor spreads the work, Dask's too.

    >>> from layoutkit.cases import random_cases
    >>> [outcome.status for outcome in lk.testing.check_cases(random_cases(3, operations=["sum"]))]
    ['ok', 'ok', 'ok']
    """
    check = partial(check_case, seed=seed, req=req)
    return map(check, cases) if executor is None else executor.map(check, list(cases))
