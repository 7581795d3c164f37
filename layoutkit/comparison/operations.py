"""What comparisons know of each operation: where its rounding comes from, and where oneDNN defines it differently."""

from collections.abc import Callable, Sequence
from dataclasses import fields, replace
from typing import Any, TypeVar

import numpy as np

from layoutkit import problems
from layoutkit.comparison.tolerance import growth, rounding, sizes
from layoutkit.comparison.values import Array, is_float, widened
from layoutkit.problems import Problem

P = TypeVar("P", bound=Problem)
Solve = Callable[[Problem, Sequence[Array | None]], Sequence[Any]]  # computes a problem on plain arrays

WINOGRAD_ERROR = 1e-5  # of the largest output
_COPIES = problems.Concat, problems.ConcatBackward, problems.MaxPool
_PIECEWISE_LINEAR = "relu", "relu6", "leaky_relu"
# A smooth function's tail may be a difference of numbers as large as x, up to this size. Past 90, exp(-x) is zero.
_TAILS = {"sigmoid": 2, "tanh": 2, "softplus": 90, "gelu": 90, "silu": 90}


def altered(problem: P, **changes: Any) -> P:
    """The problem with those of these fields that it has changed, also in any problem inside it."""
    own = {field.name: getattr(problem, field.name) for field in fields(problem)}
    inner: dict[str, Any] = {
        name: altered(value, **changes) for name, value in own.items() if isinstance(value, Problem)
    }
    return replace(problem, **inner, **{name: value for name, value in changes.items() if name in own})


def allowances(
    problem: Problem, inputs: Sequence[Any], expected: Sequence[Any], added: Sequence[Any], solve: Solve
) -> list[Any]:
    """The error allowed at each element of each result that is `expected`. `added` is what each was added to."""
    winograd = getattr(getattr(problem, "forward", problem), "algorithm", None) == "winograd"
    with np.errstate(all="ignore"):
        magnitudes = _magnitudes(problem, inputs, solve)

    def allowance(terms: int, values: Array, magnitude: Any, old: Array | None) -> Array:
        if isinstance(problem, problems.Reorder) and not is_float(problem.dtype):
            return _ties(problem, inputs[0])
        if old is None and _is_exact(problem):
            return np.zeros(())
        dtypes = [problem.dtype, *(x.dtype for x in inputs if x is not None and x.dtype == np.float32)]
        allowed = rounding(values, dtypes, terms, magnitude if old is None else magnitude + sizes(old))
        return np.maximum(allowed, WINOGRAD_ERROR * sizes(values).max(initial=0)) if winograd else allowed

    results = zip(problem.results, expected, magnitudes, added, strict=True)
    return [None if values is None else allowance(result.terms, values, *more) for result, values, *more in results]


def _is_exact(problem: Problem) -> bool:
    return isinstance(problem, _COPIES) or (isinstance(problem, problems.Reorder) and not problem.scales)


def _ties(reorder: problems.Reorder, x: Array) -> Array:
    """A scaled value may round to either integer only if it is within float32's precision of half way."""
    if not reorder.scales:
        return np.zeros(())
    scales = np.reshape(reorder.scales, (-1, *[1] * (x.ndim - 2))) if len(reorder.scales) > 1 else reorder.scales[0]
    scaled = sizes(x).astype(np.float64) * np.abs(scales)
    slack = scaled * np.finfo(np.float32).eps
    return np.asarray(np.floor(scaled + slack + 0.5) - np.floor(scaled - slack + 0.5))


def _magnitudes(problem: Problem, inputs: Sequence[Any], solve: Solve) -> Sequence[Any]:
    """For each result, the size of the numbers that may have cancelled in each element."""
    match problem:
        case problems.Reorder() | problems.Concat() | problems.ConcatBackward() | problems.MaxPool():
            return [0.0] * len(problem.results)
        case problems.Activation(kind=kind):
            return [np.minimum(sizes(inputs[0]), _TAILS.get(kind, 0))]
        case problems.ActivationBackward(forward=forward):
            return [0.0 if forward.kind in _PIECEWISE_LINEAR else 2 * sizes(inputs[0])]
        case problems.Lrn():
            return [_local_response(problem, inputs[0], inputs[0])]
        case problems.LrnBackward(forward=lrn):  # each gradient takes a share of its neighbours'
            return [_local_response(lrn, *inputs).max(1, keepdims=True, initial=0)]
        case problems.Normalization():
            return _normalization(problem, dict(zip(problem.input_names, inputs, strict=True)))
        case problems.MaxPoolBackward():
            return solve(problem, [sizes(inputs[0]), inputs[1]])
    # The rest are sums of products, so the same sums of absolute values are exactly what is wanted.
    scales = tuple(map(abs, getattr(problem, "scales", ())))
    positive = altered(problem, scales=scales, activation=None, algorithm="direct")
    return solve(positive, [None if x is None else sizes(x) for x in inputs])


def _local_response(lrn: problems.Lrn, factor: Array, x: Array) -> Array:
    """A kernel may slide its window by adding and subtracting, so every channel's square is in each divisor's error."""
    totals = (
        np.cumulative_sum(np.square(sizes(x), dtype=np.float64), axis=1, include_initial=True) * lrn.alpha / lrn.size
    )
    channels = np.arange(x.shape[1])
    first, last = (np.clip(channels + step, 0, x.shape[1]) for step in (-lrn.before, lrn.after + 1))
    base = lrn.k + totals[:, last] - totals[:, first]
    return np.asarray(sizes(factor) * base**-lrn.beta * (1 + abs(lrn.beta) * totals[:, -1:] / base))


def _normalization(problem: problems.Normalization, given: dict[str, Any]) -> list[Any]:
    x = given["x"].astype(np.float64)
    others = (0, *range(2, x.ndim))

    def vector(name: str, default: Any) -> Any:
        return default if given.get(name) is None else np.expand_dims(given[name], others)

    def mean(values: Array) -> Any:
        return values.sum(others, keepdims=True) / problem.count

    training, gamma, beta = "mean" not in given, abs(vector("gamma", 1.0)), abs(vector("beta", 0.0))
    centre, level = vector("mean", mean(x)), abs(vector("mean", mean(abs(x))))
    var = vector("var", mean(np.square(x - centre)))
    spread = np.sqrt(var + problem.eps)
    reach = (abs(x) + level) / spread  # what cancels in the normalized x
    # Statistics are long sums, and their error reaches every element.
    drift = growth(problem.count) if training else 0
    noise = (drift + reach) * (1 + abs(x - centre) / spread) if training else reach
    if "dy" not in given:
        of_var = drift * var + level * (np.sqrt(var) + level * np.finfo(problem.dtype).eps)
        return [gamma * noise + beta, *((level.ravel(), of_var.ravel()) if training else ())]
    dy = abs(given["dy"])
    dx = gamma / spread * (dy + mean(dy) * noise) if training else 0.0
    return [dx, (dy * reach).sum(others) + drift * abs(given["dy"].sum(others)), dy.sum(others)]


def known_difference(problem: Problem, inputs: Sequence[Array | None], adds: bool) -> str | None:
    """Where oneDNN's definition gives another answer on this data."""
    data = [widened(x) for x in inputs if x is not None]
    forward = getattr(problem, "forward", problem)
    kind = getattr(forward, "kind", getattr(forward, "activation", None))
    has_nan, has_infinity = (any(test(x).any() for x in data) for test in (np.isnan, np.isinf))
    if kind in _PIECEWISE_LINEAR and (has_nan or has_infinity):
        return f"oneDNN's {kind} treats NaN as a number, and gives 0 for it; layoutkit propagates NaN, as PyTorch does"
    if kind and has_infinity:
        return f"oneDNN's {kind} can give NaN for an infinity"
    if isinstance(forward, problems.MaxPool) and (has_nan or has_infinity):
        return "oneDNN's max pool ignores NaN and stops at the lowest finite number; layoutkit propagates NaN and -inf"
    if isinstance(problem, problems.BatchNormTraining | problems.BatchNormTrainingBackward):
        x = data[problem.input_names.index("x")].swapaxes(0, 1).reshape(problem.shape[1], -1)
        if np.any(abs(x.mean(1, np.float64)) > 10 * x.std(1, np.float64)):
            return "oneDNN's batch statistics drift when the mean is large beside the spread"
    if isinstance(problem, problems.Reorder) and adds and problem.dtype != np.float32:
        return "with req='add', oneDNN rounds and saturates only the total; layoutkit also what it adds"
    if isinstance(problem, problems.Reorder) and problem.dtype != problem.source_dtype:
        if not is_float(problem.dtype) and has_nan:
            return "oneDNN converts NaN to either end of an integer's range; layoutkit converts it to 0"
        if problem.dtype == np.int32 and sizes(data[0]).max() * max(map(abs, problem.scales), default=1) >= 2**31:
            return "oneDNN saturates int32 at 2147483520; layoutkit at 2147483647"
        if problem.dtype.name == "bfloat16" and np.any((data[0] != 0) & (abs(data[0]) < np.finfo(np.float32).tiny)):
            return "oneDNN converts subnormal numbers to a bfloat16 zero"
    return None
