"""Bad arguments are refused before any kernel runs. The error names the operation, the value and what would work."""

import re

import numpy as np
import pytest

import layoutkit as lk


def ones(*shape, dtype="float32"):
    return np.ones(shape, dtype)


NAMES = {"lk": lk, "np": np, "ones": ones, "x": ones(1, 4, 5, 5), "w": ones(6, 4, 3, 3), "v": ones(4)}

BAD_VALUES = {
    "conv(x, w, stride=0)": "stride must be an integer from 1 to 2147483647, not 0",
    "conv(x, w, stride=1.5)": "not 1.5",
    "conv(x, w, stride='2')": "not '2'",
    "conv(x, w, stride=10**400)": "stride must be an integer from 1",
    "conv(x, w, stride=(1, 1, 1))": "stride (1, 1, 1) must be one integer, or have 2 entries",
    "conv(x, w, dilation=0)": "dilation must be an integer from 1",
    "conv(x, w, dilation=3)": "a window of 7 cells does not fit an axis of size 5",
    "conv(x, w, padding=-1)": "padding must be an integer from 0",
    "conv(x, w, padding='full')": "padding must be integers, 'same' or 'valid', not 'full'",
    "conv(x, w, padding=[(1, 1, 1), 1])": "an integer or a (before, after) pair, not (1, 1, 1)",
    "conv(x, w, padding={1: 1})": "not '{1: 1}'",
    "conv(x[..., 0], w[..., 0], padding=(1, 2))": "for one axis's (before, after), write [(1, 2)]",
    "conv(x, w, groups=4)": "groups is 4, but must divide the 6 output channels",
    "conv(x, w, groups=2)": "has 4 channels, but w of shape (6, 4, 3, 3) with groups=2 takes 8",
    "conv(x, ones(2, 3, 2, 3, 3), groups=4)": "has 2 groups, but groups is 4",
    "conv(ones(1, 5, 5, 4), w)": "for channels-last data, use lk.from_buffer(x, 'axb')",
    "conv(x, w[0])": "w has shape (4, 3, 3), but needs (out, in / groups)",
    "conv(x, w[..., :0])": "kernel sizes of at least 1",
    "conv(v, w)": "needs a batch, channels and one to three spatial axes",
    "conv(x, w, v)": "bias has shape (4,), but must have (6,)",
    "conv(x, w, residual=x)": "residual has shape (1, 4, 5, 5), but must have (1, 6, 3, 3)",
    "conv(x, w, activation='ReLU')": "activation must be one of 'relu', ",
    "conv(x, w, algorithm='fft')": "algorithm must be one of 'auto', 'direct', 'winograd', not 'fft'",
    "conv(x, w, padding=2**31 - 1)": "past the limit of 2**48 elements",
    "conv_backward(x, x, w)": "dy has shape (1, 4, 5, 5), but must have (1, 6, 3, 3)",
    "deconv(x, w)": "has 4 channels, but w of shape (6, 4, 3, 3) with groups=1 takes 6",
    "deconv(x, w[:4], output_padding=1)": "output_padding 1 must be less than the stride",
    "deconv(x, w[:4], padding=4)": "leaves no output; use less padding",
    "deconv(x, w[:4], padding='same')": "padding must be an integer",
    "linear(x, w)": "w has shape (6, 4, 3, 3), but x of shape (1, 4, 5, 5) needs (out, 100)",
    "linear(v, ones(2, 4))": "needs at least two axes",
    "linear(x, ones(2, 100), v)": "bias has shape (4,), but must have (2,)",
    "max_pool(x, 6)": "a window of 6 cells does not fit",
    "max_pool(x, 2, stride=0)": "stride must be an integer from 1",
    "max_pool(x, 2, padding=2)": "padding (2, 2) must be less than the window, of 2 cells",
    "max_pool(x, 2, ceil_mode='no')": "ceil_mode must be True or False, not 'no'",
    "max_pool(x[..., :0], 2, padding=1)": "spatial sizes of at least 1",
    "avg_pool(x, None)": "kernel must be an integer",
    "avg_pool_backward(x, x, 2)": "but must have (1, 4, 2, 2)",
    "lrn(x, 4)": "(1, 2) as in ONNX, (2, 1) as in PyTorch, or (1, 1) with alpha scaled by 3/4 as in oneDNN",
    "lrn(x, (1, -1))": "size's after must be an integer from 0",
    "lrn(x, alpha=np.nan)": "alpha must be a finite number of at least 0, not nan",
    "lrn(x, beta=10**400)": "beta must be a finite number",
    "batch_norm(x, v, v[:3])": "var has shape (3,), but must have (4,): one value for each channel",
    "batch_norm(x, v, v, eps=-1)": "eps must be a finite number of at least 0, not -1",
    "batch_norm_training(x[:0])": "statistics need at least one value in each channel",
    "batch_norm_backward(w, x, v, v)": "dy has shape (6, 4, 3, 3), but must have (1, 4, 5, 5)",
    "activation(x, 'swish')": "'gelu', 'silu', not 'swish'",
    "sum([])": "xs is empty",
    "sum([x, v])": "xs[1] has shape (4,), but must have (1, 4, 5, 5)",
    "sum([x, x], [1])": "scales must be 2 numbers, one for each input",
    "sum([[1, [2]]])": "inhomogeneous",
    "concat([x, w])": "only axis 1 may differ from xs[0]",
    "concat([x, v])": "xs[1] has shape (4,)",
    "concat([v, v])": "axis 1 is outside shape (4,)",
    "concat([x, x], -5)": "axis must be an integer from -4",
    "concat_backward(x, [x, x])": "but must have (1, 8, 5, 5)",
    "reorder(x, 'nChw')": "capital 'C' but no block",
    "reorder(x, scale=[1, 2])": "scale has 2 numbers; give one, or one for each channel",
    "reorder(x, scale=np.inf)": "scale must be a finite number",
    "reorder(x, backend='mkl')": "backend must be one of 'auto', 'numba', 'onednn', 'check', not 'mkl'",
    "reorder(x, req='inplace')": "req must be one of 'write', 'add', 'null', not 'inplace'",
    "reorder(x, req='add')": "there is no out for y",
    "reorder(x, out=w)": "out has shape (6, 4, 3, 3), but y has shape (1, 4, 5, 5)",
    "reorder(x, 'nhwc', out=x.copy())": "out keeps its own, nchw",
    "reorder(v, out=lk.constant(v))": "out is read-only",
    "reorder(v, out=np.lib.stride_tricks.as_strided(v, strides=(0,)))": "elements of out share memory",
    "reorder(ones(2, 2), out=np.lib.stride_tricks.as_strided(v, (2, 2), (4, 4)))": "elements of out share memory",
    "batch_norm_training(x, req=('write', 'null'))": "req has 2 entries, but needs one for each result: y, mean, var",
    "batch_norm_training(x, out=(None, v, v[::-1]))": "the outs for mean and var share memory",
}
BAD_TYPES = {
    "conv(x, None)": "w must be a tensor or an array, not None",
    "conv(x, 'weights.npy')": "expected a tensor, an array or a list of numbers, not 'weights.npy'",
    "conv(x, w.astype(float))": "w is float64 but x is float32; convert it with lk.reorder(w, dtype='float32')",
    "lrn(x.astype('uint8'))": "computes in float32 or float64; convert it with lk.reorder(x, dtype='float32')",
    "lrn(x.astype('int64'))": "convert it with np.asarray(x, 'float32')",
    "lrn(x, out=x.astype(float))": "out is float64, but y is float32",
    "lrn(x, out=x.tolist())": "out must be a tensor or an array, not list",
    "sum(x)": "xs must be a list of tensors",
    "sum([x, None])": "xs[1] must be a tensor or an array, not None",
    "concat([x, x.astype(bool)])": "xs[1] is bool but xs[0] is float32; convert it with np.asarray(xs[1], 'float32')",
    "reorder(x, dtype='float33')": "'float33' is not a dtype; try one of float64, float32",
    "reorder(x, dtype='complex64')": "cannot convert float32 to complex64",
    "reorder(x.astype('int64'), scale=2)": "cannot scale int64",
    "reorder(x.astype(object))": "dtype object is not a plain value of fixed size",
    "reorder(np.ma.masked_equal(x, 1))": "a masked array would lose its mask",
    "reorder(x > 0, out=x > 0, req='add')": "req='add' cannot add bool",
}


@pytest.mark.parametrize("source", BAD_VALUES | BAD_TYPES)
def test_the_error_names_the_operation_and_the_cause(source):
    error, message = (ValueError, BAD_VALUES[source]) if source in BAD_VALUES else (TypeError, BAD_TYPES[source])
    with pytest.raises(error, match=f"^{source.partition('(')[0]}: .*{re.escape(message)}"):
        eval(f"lk.{source}", NAMES)
    assert all((NAMES[name] == 1).all() for name in "xwv")


def test_no_out_is_touched_when_the_last_is_refused():
    outs = np.full((1, 4, 5, 5), 7, "float32"), np.full(4, 7, "float32"), lk.constant(ones(4))
    with pytest.raises(ValueError, match="read-only"):
        lk.batch_norm_training(ones(1, 4, 5, 5), out=outs)
    assert (outs[0] == 7).all() and (outs[1] == 7).all()


@pytest.mark.parametrize("source", ["lk.zeros(2**45)", "lk.reorder(np.broadcast_to(v, (2**43, 4)))"])
def test_an_impossible_allocation_is_a_memory_error(source):
    with pytest.raises(MemoryError, match="cannot allocate"):
        eval(source, NAMES)
