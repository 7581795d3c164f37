"""Convolution, deconvolution and the linear layer. To oneDNN they are three families with the same three passes."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import product
from typing import NamedTuple

from layoutkit import tags
from layoutkit.errors import Unsupported
from layoutkit.layout import Shape
from layoutkit.onednn.api import Algorithm, Arg, Propagation
from layoutkit.onednn.descriptors import FLOAT32, describe, describe_any, placement_of, usable
from layoutkit.onednn.loading import Handle
from layoutkit.onednn.pointwise import function_of
from layoutkit.onednn.primitives import Eltwise, Recipe, Slots, first_fast
from layoutkit.onednn.program import MAX_COMPUTED_RANK, Program
from layoutkit.onednn.windows import geometry_of, overhang
from layoutkit.placement import Placement, dense
from layoutkit.problems import Conv, ConvBackward, Deconv, DeconvBackward, Linear, LinearBackward

Choice = Placement | None  # None lets oneDNN choose


class Layer(NamedTuple):
    """A layer in oneDNN's terms."""

    family: str
    x_shape: Shape
    w_shape: Shape
    y_shape: Shape
    algorithm: tuple[Algorithm, ...] = ()
    geometry: tuple[object, ...] = ()

    def forward(
        self, propagation: Propagation, bias: bool, x: Choice, y: Choice, add: bool = False, then: Eltwise | None = None
    ) -> Recipe:
        operands = _side(x, self.x_shape), describe_any(self.w_shape), self._bias(bias), _side(y, self.y_shape)
        kind = f"{self.family}_forward"
        return Recipe(kind, propagation, *self.algorithm, *operands, *self.geometry, add=add, then=then)

    def backward_data(self, x: Choice, y: Choice) -> Recipe:
        return self._backward("data", (), x, y)

    def backward_weights(self, bias: bool, x: Choice, y: Choice) -> Recipe:
        return self._backward("weights", (self._bias(bias),), x, y)

    def _backward(self, of: str, bias: tuple[Handle | None, ...], x: Choice, y: Choice) -> Recipe:
        hint = self.forward(Propagation.TRAINING, any(bias), x, y)
        operands = _side(x, self.x_shape), describe_any(self.w_shape), *bias, _side(y, self.y_shape)
        return Recipe(f"{self.family}_backward_{of}", *self.algorithm, *operands, *self.geometry, hint.handle)

    def _bias(self, present: bool) -> Handle | None:
        return describe(dense(None, self.y_shape[1:2], FLOAT32)) if present else None

    def weights(self, recipe: Recipe, argument: Arg) -> Placement:
        """The layout that the recipe wants, with the axes in our order."""
        chosen = placement_of(recipe.descriptor(argument))
        if self.family != "deconvolution":
            return chosen
        swap = _channels_swapped(tuple(range(len(self.w_shape))), len(self.x_shape))
        order = tuple(swap[axis] for axis in chosen.layout.format.order)
        blocks = tuple((swap[axis], size) for axis, size in chosen.layout.blocks)
        shape = _channels_swapped(self.w_shape, len(self.x_shape))
        return dense(tags.format_of(order, blocks), shape, FLOAT32)


class Agreement(NamedTuple):
    """A recipe, and where it has the two activations."""

    recipe: Recipe
    x: Placement
    y: Placement


def forward(program: Program[Conv | Deconv | Linear]) -> None:
    request, problem, target = program.request, program.problem, program.request.target
    layer, has_bias = _layer_of(problem), request.inputs[2] is not None
    residual = request.inputs[3] if isinstance(problem, Conv) else None
    function = function_of(program, problem.activation) if isinstance(problem, Conv) and problem.activation else None
    # oneDNN can start from what the result holds. That is the residual if there is one, and otherwise the old result.
    may_add = target.add and not (residual or function or isinstance(problem, Deconv))

    def candidate(x: Choice, y: Choice) -> Recipe:
        add = residual is not None or (may_add and y is target.placement)
        return layer.forward(Propagation.INFERENCE, has_bias, x, y, add, function)

    recipe, x, y = _negotiate(layer, candidate, request.input(0), target.placement, target.free, Arg.SRC, Arg.DST)
    slots: Slots = {Arg.SRC: program.read(0, x), Arg.DST: program.write(0, y)}
    slots[Arg.WEIGHTS] = program.read(1, layer.weights(recipe, Arg.WEIGHTS))
    if has_bias:
        slots[Arg.BIAS] = program.read(2)
    if residual is not None:
        program.copy(usable(residual), program.read(3, usable(residual)), y, slots[Arg.DST])
    program.execute(recipe, slots)
    program.adds = [0] if may_add and y is target.placement else []
    program.reads_padding = True


def backward(program: Program[ConvBackward | DeconvBackward | LinearBackward]) -> None:
    layer, (dx, dw, dbias) = _layer_of(program.problem.forward), program.request.targets
    dy = program.request.input(0)
    if dx is not None:
        recipe, x, dy = _negotiate(layer, layer.backward_data, dx.placement, dy, dx.free, Arg.DIFF_SRC, Arg.DIFF_DST)
        w = program.read(2, layer.weights(recipe, Arg.WEIGHTS))
        program.execute(recipe, {Arg.DIFF_DST: program.read(0, dy), Arg.WEIGHTS: w, Arg.DIFF_SRC: program.write(0, x)})
    if dw is not None or dbias is not None:
        candidate, free = partial(layer.backward_weights, dbias is not None), dw is not None and dw.free
        recipe, x, dy = _negotiate(layer, candidate, program.request.input(1), dy, free, Arg.SRC, Arg.DIFF_DST)
        slots: Slots = {Arg.DIFF_DST: program.read(0, dy), Arg.SRC: program.read(1, x)}
        slots[Arg.DIFF_WEIGHTS] = program.write(1, layer.weights(recipe, Arg.DIFF_WEIGHTS))
        if dbias is not None:
            slots[Arg.DIFF_BIAS] = program.write(2)
        program.execute(recipe, slots)
    program.reads_padding = True


def _negotiate(
    layer: Layer, make: Callable[[Choice, Choice], Recipe], x: Placement, y: Placement, free: bool, *arguments: Arg
) -> Agreement:
    """Keep the activations where they are, unless oneDNN has only slow code for that: a copy costs far less."""
    x, y = (each if each.dense else each.compact() for each in (x, y))  # 3.13's fast code misreads a view's gaps
    if layer.family == "inner_product":  # with the batch innermost, the backward pass is accepted and then fails
        x, y = (dense(None, each.shape, FLOAT32) if each.layout.format.order[0] else each for each in (x, y))
    xs: list[Choice] = [x, None] if x.shape == layer.x_shape else [dense(None, layer.x_shape, FLOAT32)]
    choices = list(product(xs, [y, None]))
    if free and not x.layout.blocks:
        choices.reverse()
    agreements = {}

    def attempt(choice: tuple[Choice, Choice]) -> Recipe:
        recipe = make(*choice)
        sides = zip(choice, arguments, strict=True)
        agreements[recipe] = [given or placement_of(recipe.descriptor(argument)) for given, argument in sides]
        return recipe

    recipe = first_fast(partial(attempt, choice) for choice in choices)
    return Agreement(recipe, *agreements[recipe])


def _layer_of(problem: Conv | Deconv | Linear) -> Layer:
    if isinstance(problem, Linear):
        batch, *item = problem.x_shape
        # With a single output, 3.13 takes the weights in another order than it says, unless they are flat.
        if len(problem.x_shape) > MAX_COMPUTED_RANK or not problem.features or problem.y_shape[1] == 1:
            item = [problem.features or 1]
        return Layer("inner_product", (batch, *item), (problem.y_shape[1], *item), problem.y_shape)
    conv = problem if isinstance(problem, Conv) else problem.conv
    if conv.algorithm == "winograd":
        raise Unsupported("oneDNN 3 has no Winograd convolution for this; use algorithm='direct' or 'auto'")
    if not all(window.size for window in conv.windows):
        raise Unsupported("oneDNN cannot convolve an input that is all padding")
    conv = replace(conv, in_channels=conv.in_channels or conv.groups, out_channels=conv.out_channels or conv.groups)
    w_shape = conv.grouped_w_shape[conv.groups == 1 :]
    if isinstance(problem, Conv):
        strides, _, *rest = geometry_of(conv.windows, [window.after for window in conv.windows])
        return Layer("convolution", conv.x_shape, w_shape, conv.y_shape, (Algorithm.CONVOLUTION,), (strides, *rest))
    if any(overhang(window) <= -window.stride for window in conv.windows):
        raise Unsupported("oneDNN needs output_padding to be less than the stride plus the padding")
    strides, _, *rest = geometry_of(conv.windows, [overhang(window) for window in conv.windows])
    w_shape = _channels_swapped(w_shape, len(conv.x_shape))
    return Layer("deconvolution", conv.y_shape, w_shape, conv.x_shape, (Algorithm.DECONVOLUTION,), (strides, *rest))


def _side(choice: Choice, shape: Shape) -> Handle:
    return describe_any(shape) if choice is None else describe(choice)


def _channels_swapped(w_shape: Shape, rank: int) -> Shape:
    """Deconvolution weights are (in, out) here, and (out, in) in oneDNN."""
    first, second, *kernel = w_shape[-rank:]
    return *w_shape[:-rank], second, first, *kernel
