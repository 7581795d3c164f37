"""Activation functions, alone or after another primitive."""

from layoutkit.onednn.api import Algorithm, Arg, Propagation
from layoutkit.onednn.descriptors import describe
from layoutkit.onednn.primitives import Eltwise, Recipe
from layoutkit.onednn.program import Program
from layoutkit.placement import Placement
from layoutkit.problems import DEFAULT_SLOPE, Activation, ActivationBackward, Problem

_FUNCTIONS = {
    "relu": Eltwise(Algorithm.RELU),
    "relu6": Eltwise(Algorithm.CLIP, 0.0, 6.0),
    "sigmoid": Eltwise(Algorithm.LOGISTIC),
    "tanh": Eltwise(Algorithm.TANH),
    "softplus": Eltwise(Algorithm.SOFT_RELU, 1.0),
    "gelu": Eltwise(Algorithm.GELU_ERF),
    "silu": Eltwise(Algorithm.SWISH, 1.0),
}
_RIGHT_EVERYWHERE = ("sigmoid", "tanh")  # the forward passes that treat NaN and both infinities as we define


def function_of(program: Program[Problem], kind: str, slope: float = DEFAULT_SLOPE) -> Eltwise:
    """oneDNN's form of an activation. The program is marked if that differs on some values."""
    if kind not in _RIGHT_EVERYWHERE or isinstance(program.problem, ActivationBackward):
        program.objection = f"oneDNN's {kind} may give another answer for NaN or infinity"
    return Eltwise(Algorithm.RELU, slope) if kind == "leaky_relu" else _FUNCTIONS[kind]


def forward_recipe(function: Eltwise, x: Placement, propagation: Propagation = Propagation.INFERENCE) -> Recipe:
    data = describe(x)
    return Recipe("eltwise_forward", propagation, function.algorithm, data, data, function.alpha, function.beta)


def activation(program: Program[Activation]) -> None:
    function, x = function_of(program, program.problem.kind, program.problem.slope), program.shared_placement(0)
    program.execute(forward_recipe(function, x), {Arg.SRC: program.read(0, x), Arg.DST: program.write(0, x)})
    program.in_place = [0]


def activation_backward(program: Program[ActivationBackward]) -> None:
    forward, x = program.problem.forward, program.shared_placement(1)
    function, data = function_of(program, forward.kind, forward.slope), describe(x)
    hint = forward_recipe(function, x, Propagation.TRAINING)
    recipe = Recipe(
        "eltwise_backward", function.algorithm, data, data, data, function.alpha, function.beta, hint.handle
    )
    dy, dx = program.read(0, x), program.write(0, x)
    program.execute(recipe, {Arg.DIFF_DST: dy, Arg.SRC: program.read(1, x), Arg.DIFF_SRC: dx})
    program.in_place = [0]
