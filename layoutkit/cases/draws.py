"""Small random shapes and options for each forward operation. A draw may be invalid; the caller then draws again."""

from math import prod
from random import Random
from typing import Any

from layoutkit.cases.notation import Sketch
from layoutkit.dtypes import CONVERTED
from layoutkit.layout import Shape
from layoutkit.problems import ACTIVATIONS

_LARGEST_SIDE = {0: 0, 1: 40, 2: 13, 3: 6}  # by the number of spatial axes, so that every case is quick


def _channels(rng: Random) -> int:
    """Mostly at or beside the edge of a block."""
    return rng.choice([1, 2, 3, 7, 8, 9, 15, 16, 17, 24, 31, 32, 33, rng.randint(1, 40), rng.randint(41, 70)])


def _activations(rng: Random, ranks: tuple[int, ...] = (0, 1, 2, 2, 2, 3), channels: int | None = None) -> Shape:
    rank = rng.choice(ranks)
    return rng.randint(1, 3), channels or _channels(rng), *(rng.randint(1, _LARGEST_SIDE[rank]) for _ in range(rank))


def _image(rng: Random, channels: int | None = None) -> Shape:
    return _activations(rng, (1, 2, 2, 2, 3), channels)


def _each_axis(rng: Random, x: Shape, *choices: int) -> Shape:
    """Half of the time, the same on every axis."""
    rank = len(x) - 2
    return tuple(rng.choices(choices, k=rank)) if rng.random() < 0.5 else (rng.choice(choices),) * rank


def _window(rng: Random, x: Shape) -> dict[str, Any]:
    before = _each_axis(rng, x, 0, 0, 1, 1, 2, 3)
    padding = before if rng.random() < 0.7 else tuple((pad, rng.randint(0, 2)) for pad in before)
    return {"stride": _each_axis(rng, x, 1, 1, 1, 2, 2, 3), "padding": padding}


def _maybe(rng: Random, shape: Shape) -> Shape | None:
    return rng.choice([shape, shape, None])


def _fused(rng: Random) -> dict[str, Any]:
    return rng.choice([{}, {}, {"activation": "relu"}, {"activation": rng.choice(ACTIVATIONS)}])


def _convolution(rng: Random, transposed: bool) -> Sketch:
    dense, depthwise = (1, _channels(rng), _channels(rng)), (_channels(rng), 1, rng.choice([1, 1, 1, 2]))
    grouped = (rng.randint(2, 4), *rng.choices([2, 3, 4, 8, 12, 16], k=2))
    groups, reads, writes = rng.choice([dense, dense, dense, depthwise, grouped])
    x = _image(rng, groups * reads)
    kernel = _each_axis(rng, x, 1, 1, 2, 3, 3, 3, 5)
    first, second = (reads, writes) if transposed else (writes, reads)
    w = (groups, first, second) if groups > 1 and rng.random() < 0.3 else (groups * first, second)
    options = _window(rng, x) | {"dilation": _each_axis(rng, x, 1, 1, 1, 1, 2), "groups": groups}
    return (x, (*w, *kernel), _maybe(rng, (groups * writes,))), options


def conv(rng: Random) -> Sketch:
    shapes, options = _convolution(rng, transposed=False)
    return shapes, options | _fused(rng) | ({"padding": "same"} if rng.random() < 0.1 else {})


def deconv(rng: Random) -> Sketch:
    shapes, options = _convolution(rng, transposed=True)
    return shapes, options | {"output_padding": tuple(rng.randrange(stride) for stride in options["stride"])}


def linear(rng: Random) -> Sketch:
    x, outputs = _activations(rng, (0, 0, 1, 2)), _channels(rng)
    x = (rng.choice([1, 2, 7, 16, 19]), *x[1:])
    return (x, (outputs, *rng.choice([x[1:], (prod(x[1:]),)])), _maybe(rng, (outputs,))), {}


def _pool(rng: Random, x: Shape) -> dict[str, Any]:
    return {"kernel": _each_axis(rng, x, 1, 2, 2, 3, 3, 4), **_window(rng, x), "ceil_mode": rng.random() < 0.3}


def max_pool(rng: Random) -> Sketch:
    x = _image(rng)
    return (x,), _pool(rng, x) | {"dilation": _each_axis(rng, x, 1, 1, 1, 1, 2)}


def avg_pool(rng: Random) -> Sketch:
    x = _image(rng)
    return (x,), _pool(rng, x) | {"count_include_pad": rng.random() < 0.5}


def lrn(rng: Random) -> Sketch:
    size = rng.choice([1, 3, 5, 5, 5, 7, 11, (rng.randint(0, 3), rng.randint(0, 3))])
    constants = {"alpha": rng.choice([1e-4, 0.1, 2.0]), "beta": rng.choice([0.75, 0.75, 0.5, 1.0, 0.6])}
    return (_activations(rng),), {"size": size, **constants, "k": rng.choice([1.0, 2.0])}


def batch_norm_training(rng: Random) -> Sketch:
    x = _activations(rng)
    return (x, _maybe(rng, x[1:2]), _maybe(rng, x[1:2])), {"eps": rng.choice([1e-5, 1e-3])}


def batch_norm(rng: Random) -> Sketch:
    (x, *affine), options = batch_norm_training(rng)
    channels = x and x[1:2]
    return (x, channels, channels, *affine), options | _fused(rng)


def activation(rng: Random) -> Sketch:
    kind = rng.choice(ACTIVATIONS)
    return (_activations(rng),), {"kind": kind} | ({"slope": rng.choice([0.01, 0.3])} if kind == "leaky_relu" else {})


def reorder(rng: Random) -> Sketch:
    x = _activations(rng)
    scale = rng.choice([None, None, None, 0.5, 37.0, tuple(rng.choices([0.25, 1.0, 3.0, 20.0], k=x[1]))])
    options = {"dtype": rng.choice([None, None, rng.choice(CONVERTED[1:])]), "scale": scale}
    return (x,), {name: value for name, value in options.items() if value is not None}


def sum(rng: Random) -> Sketch:
    count = rng.choice([1, 2, 2, 3, 5, 9])
    scales = {"scales": tuple(rng.choices([1.0, -1.0, 0.5, 3.0], k=count))}
    return (_activations(rng),) * count, rng.choice([{}, scales])


def concat(rng: Random) -> Sketch:
    x = _activations(rng)
    axis = rng.choice([1, rng.randrange(len(x))])
    sizes = [_channels(rng) if axis == 1 else rng.randint(1, 4) for _ in range(rng.randint(1, 4))]
    return tuple((*x[:axis], size, *x[axis + 1 :]) for size in sizes), {"axis": axis}
