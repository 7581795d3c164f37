"""Timing one trial, and summing up a family."""

from collections.abc import Sequence
from math import prod
from statistics import geometric_mean
from typing import NamedTuple

from layoutkit.bench.contenders import Contender, bare_call, plain_copies, public_calls
from layoutkit.bench.families import Family, Trial
from layoutkit.bench.timing import race
from layoutkit.cases import Case
from layoutkit.dtypes import as_dtype
from layoutkit.kernels import limits
from layoutkit.layout import Layout
from layoutkit.onednn.loading import library
from layoutkit.problems import Conv, Deconv, Linear
from layoutkit.threads import get_num_threads


class Measurement(NamedTuple):
    case: str
    layout: str  # the one in which the Numba backend was fastest
    implementation: str  # oneDNN's fastest
    seconds: dict[str, float]  # for a call of each backend, and of oneDNN "bare"
    limit: str  # "copy" or "arithmetic", whichever takes longer
    limit_seconds: float

    def ratio(self, backend: str = "numba") -> float:
        """The bare oneDNN call's time over this backend's."""
        return self.seconds["bare"] / self.seconds[backend]

    @property
    def nearness(self) -> float:
        """The limit's time over ours. It can pass 1 by doing less: by Winograd, or by skipping the padding."""
        return self.limit_seconds / self.seconds["numba"]


class Standing(NamedTuple):
    """How a family did."""

    family: Family
    measurements: Sequence[Measurement]

    def mean(self, backend: str = "numba") -> float:
        return geometric_mean(each.ratio(backend) for each in self.measurements)

    @property
    def worst(self) -> Measurement:
        return min(self.measurements, key=Measurement.ratio)

    @property
    def nearness(self) -> float:
        return geometric_mean(each.nearness for each in self.measurements)

    @property
    def met(self) -> bool:
        return self.mean() >= self.family.target and self.worst.ratio() >= self.family.floor


def measure(trial: Trial, seconds: float, backends: Sequence[str] = ("numba",)) -> Measurement:
    """Race the backends, the bare oneDNN call and the limits, for about this long."""
    # The bare call has no wrapper of its own to set OpenMP's thread count.
    return library().with_threads(get_num_threads(), _measure)(trial, seconds, list(backends))


def _measure(trial: Trial, seconds: float, backends: list[str]) -> Measurement:
    calls = [public_calls(case, trial.result, backends) for case in trial.ours]
    teams = dict(zip(backends, map(list, zip(*calls, strict=True)), strict=True))
    teams["bare"] = [bare_call(case, trial.result) for case in trial.peers]
    teams["copy"] = plain_copies(_bytes_moved(trial.ours[0], trial.result) // 2)
    if operations := _operations(trial.ours[0]):  # timed anew for each case, since the clock rate wanders
        multiply_add, done = limits.arithmetic(get_num_threads())
        teams["arithmetic"] = [Contender(multiply_add, "arithmetic")]

    times = iter(race([contender.run for team in teams.values() for contender in team], seconds))
    best = {name: min((next(times), contender.name) for contender in team) for name, team in teams.items()}
    limit_seconds, limit = best.pop("copy")
    if operations:
        limit_seconds, limit = max(
            (limit_seconds, limit), (best.pop("arithmetic")[0] * operations / done, "arithmetic")
        )
    fastest = {name: time for name, (time, _) in best.items()}
    return Measurement(trial.label, best["numba"][1], best["bare"][1], fastest, limit, limit_seconds)


def _bytes_moved(case: Case, result: int) -> int:
    """Read and written. A gradient takes the place of its own input."""
    read = sum(Layout(tag, shape).size for tag, shape in zip(case.layouts, case.shapes, strict=True) if shape)
    written = Layout(case.result_layout, case.problem.results[result].shape).size if case.problem.single else 0
    return read * as_dtype(case.dtype).itemsize + written * case.problem.dtype.itemsize


def _operations(case: Case) -> int:
    """The multiplications and additions of the direct method. Each pass of a convolution has as many."""
    problem = getattr(case.problem, "forward", case.problem)
    if isinstance(problem, Deconv):
        problem = problem.conv
    if isinstance(problem, Conv):
        return 2 * problem.out_pixels * prod(problem.w_shape)
    return 2 * prod(problem.y_shape) * problem.features if isinstance(problem, Linear) else 0
