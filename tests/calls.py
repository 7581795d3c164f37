"""Calls of every operation: a typical one at any shape, and Hypothesis strategies for random ones."""

import numpy as np
from hypothesis import strategies as st

import layoutkit as lk
from tests.reference import ACTIVATIONS
from tests.support import Call, normal

FORWARD = (
    "reorder",
    "sum",
    "concat",
    "activation",
    "lrn",
    "batch_norm",
    "batch_norm_training",
    "max_pool",
    "avg_pool",
    "conv",
    "deconv",
    "linear",
)
DIFFERENTIABLE = FORWARD[2:]
OPERATIONS = (*FORWARD, *[f"{name}_backward" for name in DIFFERENTIABLE])
_RANKS = st.sampled_from([2, 3, 4, 2, 1, 0])


def _in_direction(operation, forward):
    return forward.backward() if operation.endswith("_backward") else forward


def _batch_norm_inputs(x, training):
    mean, var, gamma, beta = (normal(x.shape[1], seed=seed) for seed in range(4))
    return {"x": x, **({} if training else {"mean": mean, "var": var * var + 0.5}), "gamma": gamma, "beta": beta}


def typical(operation, shape, outputs=None):
    """A call on an input of this shape, which both backends can run. `outputs` is for operations with weights."""
    name, x, channels = operation.removesuffix("_backward"), normal(*shape), shape[1]
    outputs, kernel = channels if outputs is None else outputs, (3,) * (len(shape) - 2)
    bias = normal(outputs)
    match name:
        case "reorder":
            inputs, options = {"x": x}, {}
        case "sum":
            inputs, options = {"xs": [x, normal(*shape, seed=1), normal(*shape, seed=2)]}, {"scales": (1, -2, 0.5)}
        case "concat":
            inputs, options = {"xs": [x, normal(shape[0], outputs, *shape[2:], seed=1)]}, {}
        case "activation":
            inputs, options = {"x": x}, {"kind": "sigmoid"}
        case "lrn":
            inputs, options = {"x": x}, {"alpha": 0.5}
        case "batch_norm" | "batch_norm_training":
            inputs, options = _batch_norm_inputs(x, name != "batch_norm"), {"eps": 0.1}
        case "max_pool" | "avg_pool":
            inputs, options = {"x": x}, {"kernel": 3, "stride": 1, "padding": 1}
        case "conv":
            inputs = {"x": x, "w": normal(outputs, channels, *kernel), "bias": bias}
            options = {"padding": 1, "algorithm": "direct"}
        case "deconv":
            inputs, options = {"x": x, "w": normal(channels, outputs, *kernel), "bias": bias}, {"padding": 1}
        case "linear":
            inputs, options = {"x": x, "w": normal(outputs, int(np.prod(shape[1:]))), "bias": bias}, {}
    return _in_direction(operation, Call(name, inputs, options))


@st.composite
def tags(draw, rank):
    """A familiar format, or any order of the axes with up to two blocks."""
    if rank >= 2 and draw(st.integers(0, 3)):
        return draw(st.sampled_from(["abx", "aBx8b", "aBx16b", "axb", "aBx4b", "ABx8b8a"]))
    letters = "abcdefghijkl"[:rank]
    block = st.builds("{}{}".format, st.sampled_from([2, 3, 8]), st.sampled_from(letters))
    return "".join(draw(st.permutations(letters)) + (draw(st.lists(block, max_size=2)) if rank else []))


@st.composite
def layouts(draw):
    """A small layout of up to four axes. Sizes of one are common, because their strides say nothing."""
    shape = [draw(st.sampled_from([1, 2, 3, 4, 5, 9, 17][: 7 if axis < 2 else 3])) for axis in range(draw(_RANKS))]
    return lk.Layout(draw(tags(len(shape))), shape)


@st.composite
def reshapes(draw, shape):
    """A shape of equal size, by splitting axes, merging them and adding axes of size one."""
    sizes = []
    for size in shape:
        factor = draw(st.sampled_from([factor for factor in (1, 2, 3, 4) if size % factor == 0]))
        merge, split = draw(st.sampled_from([(False, False), (False, False), (True, False), (False, True)]))
        if merge and sizes:
            sizes[-1] *= size
        else:
            sizes += [size // factor, factor] if split and len(shape) < 6 else [size]
    return tuple(sizes)


def _sizes(draw, rank):
    """Spatial sizes that leave room for a few register tiles in a row, but stay small in all."""
    return [draw(st.integers(1, most)) for most in (4, 6, 30 // rank)[-rank:]]


def _windows(draw, rank, dilations, most_padding):
    """Sizes, kernels and options of windows that fit."""
    axes = []
    for size in _sizes(draw, rank):
        kernel, stride = draw(st.integers(1, 4 if rank < 3 else 3)), draw(st.integers(1, 3))
        dilation = draw(st.sampled_from(dilations))
        span = (kernel - 1) * dilation + 1
        pair = draw(st.tuples(*[st.integers(0, most_padding(span))] * 2))
        axes.append((max(size, span - sum(pair)), kernel, stride, pair, dilation))
    sizes, kernel, *options = zip(*axes, strict=True)
    return sizes, kernel, dict(zip(("stride", "padding", "dilation"), options, strict=True))


def _convolution(draw, name, batch, rank):
    groups, reads, writes = draw(
        st.tuples(st.just(1), st.integers(1, 35), st.integers(1, 35))
        | st.tuples(st.integers(2, 3), st.integers(1, 17), st.integers(1, 17))
        | st.tuples(st.integers(2, 35), st.just(1), st.sampled_from([1, 1, 2]))
    )
    sizes, kernel, options = _windows(draw, rank, (1, 1, 2, 3), lambda span: min(span, 3))
    w = normal(groups, *((writes, reads) if name == "conv" else (reads, writes)), *kernel)
    w /= np.sqrt(reads * np.prod(kernel), dtype=w.dtype)  # so that a fused activation is not saturated
    if name == "deconv":
        limits = map(max, options["stride"], options["dilation"])
        options["output_padding"] = tuple(draw(st.integers(0, limit - 1)) for limit in limits)
        axes = zip(sizes, kernel, options["dilation"], options["padding"], strict=True)
        sizes = [max(size, sum(pair) - (k - 1) * d + 1) for size, k, d, pair in axes]
    elif not draw(st.integers(0, 5)):
        options["padding"] = "same"
    inputs = {"x": normal(batch, groups * reads, *sizes), "w": w if draw(st.booleans()) else np.concatenate(w)}
    if draw(st.booleans()):
        inputs["bias"] = normal(groups * writes)
    options["groups"] = groups
    if name == "conv":
        if draw(st.booleans()):
            inputs["residual"] = normal(*Call(name, inputs, options).expected()[0].shape, seed=1)
        options["activation"] = draw(st.none() | st.sampled_from(ACTIVATIONS))
        options["algorithm"] = draw(st.sampled_from(["direct", "auto"]))
    return inputs, options


def _pool(draw, name, batch, channels, rank):
    sizes, kernel, options = _windows(draw, rank, (1, 1, 2) if name == "max_pool" else (1,), lambda span: span - 1)
    if not draw(st.integers(0, 5)):
        options["padding"] = "same"
    if name == "avg_pool":
        del options["dilation"]
        options["count_include_pad"] = draw(st.booleans())
    return {"x": normal(batch, channels, *sizes)}, {"kernel": kernel, "ceil_mode": draw(st.booleans()), **options}


@st.composite
def calls(draw, operation):
    """A float32 call with random geometry and options, in one to three spatial axes."""
    name = operation.removesuffix("_backward")
    batch, channels, rank = draw(st.integers(1, 3)), draw(st.integers(1, 40)), draw(st.integers(1, 3))
    if name in ("conv", "deconv"):
        return _in_direction(operation, Call(name, *_convolution(draw, name, batch, rank)))
    if name in ("max_pool", "avg_pool"):
        return _in_direction(operation, Call(name, *_pool(draw, name, batch, channels, rank)))

    shape = (batch, channels, *_sizes(draw, rank)[: 3 if draw(st.integers(0, 7)) else 0])
    x, factors = normal(*shape), st.sampled_from([1.0, -1.0, 0.3, 2.0])
    inputs, options = {"x": x}, {}
    match name:
        case "reorder":
            options = {"scale": draw(st.none() | factors | st.just(tuple(normal(channels).tolist())))}
        case "sum":
            scales = draw(st.lists(factors, min_size=1, max_size=12))
            inputs = {"xs": [normal(*shape, seed=seed) for seed in range(len(scales))]}
            options = {"scales": scales if draw(st.booleans()) else None}
        case "concat":
            axis = draw(st.just(1) | st.integers(-len(shape), len(shape) - 1))
            extents = enumerate(draw(st.lists(st.integers(0, 18), min_size=1, max_size=4)))
            inputs = {"xs": [normal(*shape[:axis], n, *shape[axis:][1:], seed=seed) for seed, n in extents]}
            options = {"axis": axis}
        case "activation":
            inputs, options = {"x": 3 * x}, {"kind": draw(st.sampled_from(ACTIVATIONS)), "slope": draw(factors)}
        case "lrn":
            options = {
                "size": draw(st.sampled_from([5, 3, 1, 7, 19, 101]) | st.tuples(st.integers(0, 9), st.integers(0, 9))),
                "alpha": draw(st.sampled_from([1.0, 1e-4, 0.0])),
                "beta": draw(st.sampled_from([0.75, 0.5, 1.0, 0.6])),
                "k": draw(st.sampled_from([1.0, 2.0])),
            }
        case "batch_norm" | "batch_norm_training":
            absent = draw(st.sets(st.sampled_from(["gamma", "beta"])))
            inputs = {key: v for key, v in _batch_norm_inputs(x, name != "batch_norm").items() if key not in absent}
            options = {"eps": draw(st.sampled_from([0.01, 0.5]))}
            if name == "batch_norm":
                options["activation"] = draw(st.none() | st.sampled_from(ACTIVATIONS))
        case "linear":
            x, outputs = normal(draw(st.integers(1, 20)), *shape[1:]), draw(st.integers(1, 70))
            w = normal(outputs, *shape[1:], seed=1)
            inputs = {"x": x, "w": w if draw(st.booleans()) else w.reshape(outputs, -1)}
            if draw(st.booleans()):
                inputs["bias"] = normal(outputs)
    return _in_direction(operation, Call(name, inputs, options))
