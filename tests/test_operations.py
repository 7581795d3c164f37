"""Both backends against the naive float64 reference. Ids name the backend and the operation, for `-k`."""

from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.calls import DIFFERENTIABLE, OPERATIONS, calls, tags, typical
from tests.reference import ACTIVATIONS
from tests.support import Call, assert_close, check, normal, stored

FORMATS = ("abx", "axb", "aBx8b", "aBx16b")
CONVOLUTIONS = ("conv", "conv_backward", "deconv", "deconv_backward")
WITH_WEIGHTS = (*CONVOLUTIONS, "linear", "linear_backward")
TWO_BLOCKS = range(1, 34)  # and one more, of the widest block and vector


def everything_in(tag):
    return lambda shape: tag if len(shape) > 1 else None


def random_layouts(data):
    """One format for every operand, as in a network, or a format of its own for each."""
    shared = data.draw(st.none() | st.sampled_from(FORMATS))
    return everything_in(shared) if shared else lambda shape: data.draw(tags(len(shape)))


def in_float64(call):
    return call.map(lambda x: x.astype("float64"))


def in_small_integers(call):
    return call.map(lambda x: np.rint(2 * x))


def convolution(operation, shape, kernel, outputs=5, **options):
    name, channels = operation.removesuffix("_backward"), shape[1]
    w = normal(*((outputs, channels) if name == "conv" else (channels, outputs)), *kernel)
    options |= {"algorithm": "direct"} if name == "conv" else {}
    call = Call(name, {"x": normal(*shape), "w": w, "bias": normal(outputs)}, options)
    return call if operation == name else call.backward()


@pytest.mark.parametrize("operation", OPERATIONS)
@given(data=st.data())
def test_random_geometry(backend, operation, data):
    check(data.draw(calls(operation)), backend, random_layouts(data))


@pytest.mark.parametrize("operation", OPERATIONS, ids="numba-{}".format)
@given(data=st.data())
def test_random_geometry_in_float64(operation, data):
    check(in_float64(data.draw(calls(operation))), "numba", random_layouts(data))


@pytest.mark.parametrize("tag", FORMATS)
@pytest.mark.parametrize("operation", OPERATIONS)
def test_each_size_up_to_two_blocks(backend, operation, tag):
    # The width and the outputs run through the same sizes as the channels, in other orders.
    for channels in TWO_BLOCKS:
        width, outputs = channels * 5 % len(TWO_BLOCKS) + 1, channels * 7 % len(TWO_BLOCKS) + 1
        check(typical(operation, (2, channels, 2, width), outputs), backend, everything_in(tag))


@pytest.mark.parametrize("operation", OPERATIONS)
def test_an_empty_batch(backend, operation):
    call = typical(operation.replace("_training", ""), (0, 9, 3, 3))  # there are no statistics of nothing
    check(call, backend, everything_in("aBx8b"))


@pytest.mark.parametrize("operation", WITH_WEIGHTS)
@pytest.mark.parametrize(("channels", "outputs"), [(0, 3), (3, 0)], ids=["no inputs", "no outputs"])
def test_a_sum_over_no_channels_is_zero(backend, operation, channels, outputs):
    check(typical(operation, (2, channels, 3, 3), outputs), backend, everything_in("aBx8b"))


@pytest.mark.parametrize("kind", ACTIVATIONS)
def test_each_activation_alone_and_fused(backend, kind):
    alone = Call("activation", {"x": np.linspace(-12, 12, 1000, dtype="float32").reshape(2, 20, 25)}, {"kind": kind})
    fused = [typical(name, (1, 11, 4, 5)) for name in ("conv", "batch_norm")]
    fused = [Call(call.name, call.map(lambda x: x / 2).inputs, call.options | {"activation": kind}) for call in fused]
    for call in (alone, alone.backward(), *fused):
        check(call, backend, everything_in("aBx8b"))


@pytest.mark.parametrize("tag", FORMATS)
@pytest.mark.parametrize("operation", WITH_WEIGHTS)
def test_small_integers_are_exact(backend, operation, tag):
    check(in_small_integers(typical(operation, (2, 35, 9, 10), 20)), backend, everything_in(tag), exact=True)


@pytest.mark.parametrize("rank", [1, 2, 3], ids="{}d".format)
@pytest.mark.parametrize("operation", CONVOLUTIONS)
def test_kernels_by_strides_by_padding(backend, operation, rank):
    for kernel, stride, padding in product((1, 2, 3), (1, 2), (0, 1)):
        call = convolution(operation, (2, 9, *(4, 5, 6)[-rank:]), (kernel,) * rank, stride=stride, padding=padding)
        check(in_small_integers(call), backend, everything_in("aBx8b"), exact=True)


@pytest.mark.parametrize("tag", FORMATS)
@pytest.mark.parametrize("operation", CONVOLUTIONS)
def test_padding_wider_than_the_kernel(backend, operation, tag):
    for kernel, stride, padding in product((1, 3), (1, 2), (4, [(0, 5), (5, 0)])):
        call = convolution(operation, (1, 9, 10, 11), (kernel, kernel), stride=stride, padding=padding)
        check(in_small_integers(call), backend, everything_in(tag), exact=True)


# The inputs of the forward pass that a backward pass's results belong to.
GRADIENTS = {
    "conv": ("x", "w", "bias"),
    "deconv": ("x", "w", "bias"),
    "linear": ("x", "w", "bias"),
    "batch_norm": ("x", "gamma", "beta"),
    "batch_norm_training": ("x", "gamma", "beta"),
    "concat": ("xs",),
}


@pytest.mark.parametrize("operation", DIFFERENTIABLE, ids="numba-{}_backward".format)
@given(data=st.data())
def test_finite_differences_in_float64(operation, data):
    """Along a random direction of each input in turn, `sum(dy * y)` changes as its gradient says."""
    call = in_float64(data.draw(calls(operation)))
    call = Call(operation, call.inputs, {name: value for name, value in call.options.items() if name != "activation"})
    backward, step = call.backward(), 1e-6
    dy = backward.inputs["dy"]
    inputs = Call(operation, {name: call.inputs.get(name) for name in GRADIENTS.get(operation, ("x",))}).operands
    for x, gradient in zip(inputs, backward.run(backend="numba"), strict=True):
        if x is None:
            continue
        direction, original, ys = normal(*x.shape, dtype="float64", seed=7), x.copy(), []
        for sign in (1, -1, 0):
            x[...] = original + sign * step * direction
            ys.append(np.nan_to_num(call.run(backend="numba")[0].gather()))  # a window of only padding gives -inf
        slope = np.sum(dy * (ys[0] - ys[1])) / (2 * step)
        assert np.sum(gradient.gather() * direction) == pytest.approx(slope, rel=1e-6, abs=1e-5)


@pytest.mark.parametrize("tag", ["abx", "aBx16b"])
@pytest.mark.parametrize("operation", OPERATIONS, ids="numba-{}".format)
def test_the_same_bits_at_any_thread_count(operation, tag, set_threads):
    call = typical(operation, (3, 20, 19, 21) if operation in CONVOLUTIONS else (3, 37, 59, 61), 19)
    placed = call.map(lambda x: stored(x, everything_in(tag)(x.shape)))
    buffers = []
    for threads in (1, 2, 3):
        set_threads(threads)
        results = placed.run(backend="numba")
        buffers.append([result.buffer.tobytes() for result in results])
    assert buffers[0] == buffers[1] == buffers[2]
    for result, expected in zip(results, call.expected(), strict=True):
        assert_close(result, expected)
