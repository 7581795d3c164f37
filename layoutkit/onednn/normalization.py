"""Local response normalization and batch normalization."""

import numpy as np

from layoutkit.errors import Unsupported
from layoutkit.onednn.api import Algorithm, Arg, Normalize, Propagation
from layoutkit.onednn.descriptors import FLOAT32, describe
from layoutkit.onednn.pointwise import forward_recipe, function_of
from layoutkit.onednn.primitives import Eltwise, Recipe, Slots
from layoutkit.onednn.program import Program
from layoutkit.placement import Placement, dense
from layoutkit.problems import Lrn, LrnBackward, Normalization

_DRIFT = "oneDNN's batch statistics drift when the mean is large beside the spread"


def lrn(program: Program[Lrn]) -> None:
    x = program.shared_placement(0)
    recipe = _lrn_recipe(program.problem, x, Propagation.INFERENCE)
    program.execute(recipe, {Arg.SRC: program.read(0, x), Arg.DST: program.write(0, x)})
    program.reads_padding = True


def lrn_backward(program: Program[LrnBackward]) -> None:
    forward, x = program.problem.forward, program.shared_placement(1)
    if len(x.shape) == 4 and not x.layout.blocks and _lrn_terms(forward)[0] not in (3, 5):
        x = dense("aBcd8b", x.shape, FLOAT32)  # the channels-last kernel crashes on size 1, and is wrong from 7 up
    hint, data = _lrn_recipe(forward, x, Propagation.TRAINING), describe(x)
    recipe = Recipe("lrn_backward", Algorithm.LRN_ACROSS_CHANNELS, data, data, data, *_lrn_terms(forward), hint.handle)
    source, workspace = program.read(1, x), program.workspace(recipe)
    if workspace:
        program.execute(hint, {Arg.SRC: source, Arg.DST: program.temporary(x), **workspace})
    gradients: Slots = {Arg.DIFF_DST: program.read(0, x), Arg.DIFF_SRC: program.write(0, x)}
    program.execute(recipe, {Arg.SRC: source, **gradients, **workspace})
    program.reads_padding = True


def _lrn_recipe(problem: Lrn, x: Placement, propagation: Propagation) -> Recipe:
    data = describe(x)
    return Recipe("lrn_forward", propagation, Algorithm.LRN_ACROSS_CHANNELS, data, data, *_lrn_terms(problem))


def _lrn_terms(problem: Lrn) -> tuple[int, float, float, float]:
    """The size, alpha, beta and k. A window is cut to the channels that exist, and alpha keeps its divisor."""
    before, after = (min(side, max(problem.shape[1] - 1, 2)) for side in (problem.before, problem.after))
    if before != after:
        raise Unsupported(f"oneDNN's LRN window is centred, so it cannot be ({problem.before}, {problem.after})")
    size = before + 1 + after
    return size, problem.alpha * size / problem.size, problem.beta, problem.k


def batch_norm(program: Program[Normalization]) -> None:
    x, kind = program.shared_placement(0), program.problem.activation
    function = function_of(program, kind) if kind else None
    y = program.write(0, x)
    slots: Slots = {Arg.SRC: program.read(0, x), Arg.DST: y, Arg.MEAN: program.read(1), Arg.VARIANCE: program.read(2)}
    flags, affine = _affine(program, gamma=3)
    fused = function if kind == "relu" else None  # the only one that oneDNN fuses here
    recipe = _normalizer(program, x, Propagation.INFERENCE, flags | Normalize.GIVEN_STATISTICS, fused)
    program.execute(recipe, {**slots, **affine})
    if function and not fused:
        program.execute(forward_recipe(function, x), {Arg.SRC: y, Arg.DST: y})
    program.in_place = [0]


def batch_norm_training(program: Program[Normalization]) -> None:
    x = program.shared_placement(0)
    flags, affine = _affine(program, gamma=1)
    results: Slots = {Arg.DST: program.write(0, x), Arg.MEAN: program.write(1), Arg.VARIANCE: program.write(2)}
    recipe = _normalizer(program, x, Propagation.TRAINING, flags)
    program.execute(recipe, {Arg.SRC: program.read(0, x), **results, **affine})
    program.objection = _DRIFT


def batch_norm_backward(program: Program[Normalization]) -> None:
    statistics: Slots = {Arg.MEAN: program.read(2), Arg.VARIANCE: program.read(3)}
    _gradients(program, program.shared_placement(1), statistics, Normalize.GIVEN_STATISTICS, gamma=4)


def batch_norm_training_backward(program: Program[Normalization]) -> None:
    x, channels = program.shared_placement(1), dense(None, program.problem.shape[1:2], FLOAT32)
    statistics: Slots = {Arg.MEAN: program.temporary(channels), Arg.VARIANCE: program.temporary(channels)}
    forward = _normalizer(program, x, Propagation.TRAINING, Normalize(0))
    program.execute(forward, {Arg.SRC: program.read(1, x), Arg.DST: program.temporary(x), **statistics})
    _gradients(program, x, statistics, Normalize(0), gamma=2)
    program.objection = _DRIFT


def _affine(program: Program[Normalization], gamma: int) -> tuple[Normalize, Slots]:
    """The flags and arguments for whichever of gamma, and beta after it, are given."""
    flags = Normalize(0)
    slots: Slots = {}
    for position, flag, argument in ((gamma, Normalize.SCALE, Arg.SCALE), (gamma + 1, Normalize.SHIFT, Arg.SHIFT)):
        if program.request.inputs[position] is not None:
            flags, slots[argument] = flags | flag, program.read(position)
    return flags, slots


def _normalizer(
    program: Program[Normalization], x: Placement, propagation: int, flags: Normalize, then: Eltwise | None = None
) -> Recipe:
    data = describe(x)
    return Recipe("batch_normalization_forward", propagation, data, data, program.problem.eps, flags, then=then)


def _gradients(program: Program[Normalization], x: Placement, statistics: Slots, flags: Normalize, gamma: int) -> None:
    flags |= Normalize.SCALE | Normalize.SHIFT  # without them oneDNN gives no dgamma and dbeta
    hint, data, eps = _normalizer(program, x, Propagation.TRAINING, flags), describe(x), program.problem.eps
    recipe = Recipe("batch_normalization_backward", Propagation.BACKWARD, data, data, data, eps, flags, hint.handle)
    scale = program.read(gamma) if program.request.inputs[gamma] else program.constant(np.ones(x.shape[1]))
    inputs: Slots = {Arg.DIFF_DST: program.read(0, x), Arg.SRC: program.read(1, x), Arg.SCALE: scale, **statistics}
    results: Slots = {
        Arg.DIFF_SRC: program.write(0, x),
        Arg.DIFF_SCALE: program.write(1),
        Arg.DIFF_SHIFT: program.write(2),
    }
    program.execute(recipe, inputs | results)
