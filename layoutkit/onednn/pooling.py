"""Max and average pooling."""

from functools import reduce

import numpy as np
from numpy.typing import NDArray

from layoutkit.errors import Unsupported
from layoutkit.onednn.api import Algorithm, Arg, Propagation
from layoutkit.onednn.descriptors import FLOAT32, describe, usable
from layoutkit.onednn.primitives import Recipe
from layoutkit.onednn.program import Program
from layoutkit.onednn.windows import Geometry, geometry_of, overhang
from layoutkit.placement import Placement, dense
from layoutkit.problems import AvgPool, Pool, PoolBackward

_SWALLOWS = "oneDNN's max pool ignores NaN, and turns -inf into the lowest finite number"


def pool(program: Program[Pool]) -> None:
    problem, x = program.problem, usable(program.request.input(0))
    y = _in_format_of(x, program.destination())
    recipe, factors = _forward(problem, x, y, Propagation.INFERENCE), _ceil_factors(problem)
    pooled = program.write(0, y) if factors is None else program.temporary(y)
    program.execute(recipe, {Arg.SRC: program.read(0, x), Arg.DST: pooled})
    if factors is not None:
        program.copy(y, pooled, y, program.write(0, y), scales=factors, scaled_axes=range(2, len(y.shape)))
    if not isinstance(problem, AvgPool):
        program.objection = _SWALLOWS


def pool_backward(program: Program[PoolBackward]) -> None:
    forward = program.problem.forward
    x = program.shared_placement(1).compact()  # oneDNN clears dx as one stretch of memory, so it cannot be a view
    y = dense(x.layout.format, forward.y_shape, FLOAT32)
    hint = _forward(forward, x, y, Propagation.TRAINING)
    recipe = Recipe("pooling_backward", _algorithm(forward), describe(x), describe(y), *_geometry(forward), hint.handle)
    dy, workspace = program.read(0, y), program.workspace(recipe)
    if workspace:  # where each maximum was
        program.execute(hint, {Arg.SRC: program.read(1, x), Arg.DST: program.temporary(y), **workspace})
        program.objection = _SWALLOWS
    if (factors := _ceil_factors(forward)) is not None:
        given, dy = dy, program.temporary(y)
        program.copy(y, given, y, dy, scales=factors, scaled_axes=range(2, len(y.shape)))
    program.execute(recipe, {Arg.DIFF_DST: dy, Arg.DIFF_SRC: program.write(0, x), **workspace})


def _in_format_of(x: Placement, y: Placement) -> Placement:
    """oneDNN's fast code needs one format on both sides; with a view as the input, it is slow anyway."""
    return y if not x.dense or y.layout.tag == x.layout.tag else dense(x.layout.format, y.shape, FLOAT32)


def _forward(problem: Pool, x: Placement, y: Placement, propagation: Propagation) -> Recipe:
    return Recipe("pooling_forward", propagation, _algorithm(problem), describe(x), describe(y), *_geometry(problem))


def _algorithm(problem: Pool) -> Algorithm:
    if not isinstance(problem, AvgPool):
        return Algorithm.MAX_POOL
    return Algorithm.AVG_POOL_WITH_PADDING if problem.count_include_pad else Algorithm.AVG_POOL_WITHOUT_PADDING


def _geometry(problem: Pool) -> Geometry:
    """oneDNN has no ceil mode; it gets as much padding as the last window needs."""
    if any(window.kernel > 1 and window.dilation > window.size for window in problem.windows):
        raise Unsupported("oneDNN cannot pool with a dilation wider than the input, where a window may miss it")
    return geometry_of(problem.windows, [max(overhang(window), 0) for window in problem.windows])


def _ceil_factors(problem: Pool) -> NDArray[np.float64] | None:
    """For each output pixel, what undoes oneDNN's counting of the cells that ceil mode adds."""
    extras = [max(overhang(window) - window.after, 0) for window in problem.windows]
    if not (isinstance(problem, AvgPool) and problem.count_include_pad and any(extras)):
        return None
    pairs = zip(problem.windows, extras, strict=True)
    axes = [np.append(np.ones(window.out - 1), window.kernel / (window.kernel - extra)) for window, extra in pairs]
    return reduce(np.multiply.outer, axes)
