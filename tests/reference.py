"""Every operation in naive float64 NumPy, with the public functions' signatures. It imports nothing from layoutkit.

Windows are visited one tap at a time: `_taps` gives, for each tap, the cells of the padded input that it reads.
"""

import builtins
import math

import numpy as np


def _float64(*arrays):
    return [None if array is None else np.asarray(array, np.float64) for array in arrays]


def _per_channel(vector, like, default=0.0):
    return default if vector is None else np.reshape(vector, (1, -1) + (1,) * (like.ndim - 2)).astype(np.float64)


def _all_but_channels(x):
    return (0, *range(2, x.ndim))


# Movement


def reorder(x, layout=None, *, dtype=None, scale=None):
    """The one function here that keeps or converts the dtype."""
    x = np.asarray(x)
    dtype = x.dtype if dtype is None else np.dtype(dtype)
    if scale is None and dtype == x.dtype:
        return x.copy()
    y = x.astype(np.float64)
    if scale is not None:
        y = y * (_per_channel(scale, x) if np.size(scale) > 1 else np.ravel(scale)[0])
    if dtype.kind in "iu":
        y = np.clip(np.rint(np.nan_to_num(y)), np.iinfo(dtype).min, np.iinfo(dtype).max)
    with np.errstate(over="ignore"):
        return np.asarray(y).astype(dtype)


def sum(xs, scales=None):
    scales = [1.0] * len(xs) if scales is None else scales
    return builtins.sum(scale * x for scale, x in zip(scales, _float64(*xs), strict=True))


def concat(xs, axis=1):
    return np.concatenate(_float64(*xs), axis)


def concat_backward(dy, xs, axis=1):
    ends = np.cumsum([np.shape(x)[axis] for x in xs])
    return tuple(np.split(*_float64(dy), ends[:-1], axis))


# Activations


def _sigmoid(x):
    return np.exp(-np.logaddexp(0, -x))


def _normal_cdf(x):
    return np.vectorize(math.erfc, otypes=[float])(-x / math.sqrt(2)) / 2


_FUNCTIONS = {
    "relu": lambda x, slope: np.maximum(x, 0),
    "relu6": lambda x, slope: np.clip(x, 0, 6),
    "leaky_relu": lambda x, slope: np.where(x > 0, x, slope * x),
    "sigmoid": lambda x, slope: _sigmoid(x),
    "tanh": lambda x, slope: np.tanh(x),
    "softplus": lambda x, slope: np.logaddexp(0, x),
    "gelu": lambda x, slope: x * _normal_cdf(x),
    "silu": lambda x, slope: x * _sigmoid(x),
}
_DERIVATIVES = {
    "relu": lambda x, slope: np.where(x <= 0, 0.0, 1.0),
    "relu6": lambda x, slope: np.where((x <= 0) | (x >= 6), 0.0, 1.0),
    "leaky_relu": lambda x, slope: np.where(x > 0, 1.0, slope),
    "sigmoid": lambda x, slope: _sigmoid(x) * _sigmoid(-x),
    "tanh": lambda x, slope: 4 * _sigmoid(2 * x) * _sigmoid(-2 * x),
    "softplus": lambda x, slope: _sigmoid(x),
    "gelu": lambda x, slope: _normal_cdf(x) + x * np.exp(-x * x / 2) / math.sqrt(2 * math.pi),
    "silu": lambda x, slope: _sigmoid(x) * (1 + x * _sigmoid(-x)),
}
ACTIVATIONS = tuple(_FUNCTIONS)


def activation(x, kind, *, slope=0.01):
    with np.errstate(invalid="ignore"):
        return _FUNCTIONS[kind](*_float64(x), slope)


def activation_backward(dy, x, kind, *, slope=0.01):
    dy, x = _float64(dy, x)
    with np.errstate(invalid="ignore"):
        return dy * _DERIVATIVES[kind](x, slope)


def _fused(y, kind):
    return y if kind is None else activation(y, kind)


# Normalization


def _window_sum(values, before, after):
    total = np.zeros_like(values)
    for channel in range(values.shape[1]):
        total[:, channel] = values[:, max(channel - before, 0) : channel + after + 1].sum(1)
    return total


def _lrn_terms(x, size, alpha, k):
    before, after = (size // 2, size // 2) if np.ndim(size) == 0 else size
    share = alpha / (before + 1 + after)
    return before, after, share, k + share * _window_sum(x * x, before, after)


def lrn(x, size=5, alpha=1e-4, beta=0.75, k=1.0):
    (x,) = _float64(x)
    return x * _lrn_terms(x, size, alpha, k)[-1] ** -beta


def lrn_backward(dy, x, size=5, alpha=1e-4, beta=0.75, k=1.0):
    dy, x = _float64(dy, x)
    before, after, share, base = _lrn_terms(x, size, alpha, k)
    return dy * base**-beta - 2 * share * beta * x * _window_sum(dy * x * base ** (-beta - 1), after, before)


def batch_norm(x, mean, var, gamma=None, beta=None, *, eps=1e-5, activation=None):
    (x,) = _float64(x)
    normal = (x - _per_channel(mean, x)) / np.sqrt(_per_channel(var, x) + eps)
    return _fused(normal * _per_channel(gamma, x, 1.0) + _per_channel(beta, x), activation)


def batch_norm_backward(dy, x, mean, var, gamma=None, *, eps=1e-5):
    dy, x = _float64(dy, x)
    dx = dy * _per_channel(gamma, x, 1.0) / np.sqrt(_per_channel(var, x) + eps)
    return dx, (dy * batch_norm(x, mean, var, eps=eps)).sum(_all_but_channels(x)), dy.sum(_all_but_channels(x))


def batch_norm_training(x, gamma=None, beta=None, *, eps=1e-5):
    (x,) = _float64(x)
    mean, var = x.mean(_all_but_channels(x)), x.var(_all_but_channels(x))
    return batch_norm(x, mean, var, gamma, beta, eps=eps), mean, var


def batch_norm_training_backward(dy, x, gamma=None, *, eps=1e-5):
    dy, x = _float64(dy, x)
    normal, mean, var = batch_norm_training(x, eps=eps)
    _, dgamma, dbeta = batch_norm_backward(dy, x, mean, var, eps=eps)
    through_statistics = (_per_channel(dbeta, x) + normal * _per_channel(dgamma, x)) / (x.size / x.shape[1])
    return batch_norm_backward(dy - through_statistics, x, mean, var, gamma, eps=eps)[0], dgamma, dbeta


# Sliding windows


def _each(option, rank):
    return [option] * rank if isinstance(option, int | np.integer) else list(option)


def _pairs(padding, rank):
    return [tuple(_each(entry, 2)) for entry in _each(padding, rank)]


def _taps(kernel, outs, stride, dilation):
    steps = list(zip(outs, _each(stride, len(outs)), _each(dilation, len(outs)), strict=True))
    for tap in np.ndindex(*kernel):
        yield tap, (..., *[slice(k * d, k * d + n * s, s) for k, (n, s, d) in zip(tap, steps, strict=True)])


def _geometry(sizes, kernel, stride, padding, dilation, ceil_mode=False):
    """The padding of each axis as a pair, and its number of outputs."""
    rank, pads, outs = len(sizes), [], []
    given = _pairs(0 if isinstance(padding, str) else padding, rank)
    for size, k, s, d, pair in zip(sizes, kernel, _each(stride, rank), _each(dilation, rank), given, strict=True):
        span = (k - 1) * d + 1
        if isinstance(padding, str) and padding == "same":
            total = max((math.ceil(size / s) - 1) * s + span - size, 0)
            pair = total // 2, total - total // 2
        out = (math.ceil if ceil_mode else math.floor)((size + builtins.sum(pair) - span) / s) + 1
        if ceil_mode and (out - 1) * s >= size + pair[0]:
            out -= 1
        pads.append(pair)
        outs.append(out)
    return pads, outs


def _pad(x, pads, value=0.0):
    return np.pad(x, [(0, 0)] * (x.ndim - len(pads)) + list(pads), constant_values=value)


def _unpad(padded, pads):
    sizes = padded.shape[-len(pads) :]
    return padded[(..., *[slice(before, size - after) for size, (before, after) in zip(sizes, pads, strict=True)])]


# Convolution


def _grouped(w, x, groups):
    return w if w.ndim > x.ndim else w.reshape(groups, len(w) // groups, *w.shape[1:])


def _split_channels(x, groups):
    return x.reshape(len(x), groups, x.shape[1] // groups, *x.shape[2:])


def _join_channels(x):
    return x.reshape(len(x), x.shape[1] * x.shape[2], *x.shape[3:])


def conv(x, w, bias=None, *, stride=1, padding=0, dilation=1, groups=1, residual=None, activation=None, algorithm=None):
    x, w, residual = _float64(x, w, residual)
    w = _grouped(w, x, groups)
    pads, outs = _geometry(x.shape[2:], w.shape[3:], stride, padding, dilation)
    padded = _split_channels(_pad(x, pads), len(w))
    y = np.zeros((len(x), *w.shape[:2], *outs))
    for tap, cells in _taps(w.shape[3:], outs, stride, dilation):
        y += np.einsum("ngi...,goi->ngo...", padded[cells], w[(..., *tap)])
    y = _join_channels(y) + _per_channel(bias, x)
    return _fused(y if residual is None else y + residual, activation)


def conv_backward(dy, x, w, *, stride=1, padding=0, dilation=1, groups=1, algorithm=None):
    dy, x, given = _float64(dy, x, w)
    w = _grouped(given, x, groups)
    pads, outs = _geometry(x.shape[2:], w.shape[3:], stride, padding, dilation)
    padded, split_dy = _split_channels(_pad(x, pads), len(w)), _split_channels(dy, len(w))
    dx, dw, pixel = np.zeros_like(padded), np.zeros_like(w), "xyz"[: len(outs)]
    for tap, cells in _taps(w.shape[3:], outs, stride, dilation):
        dx[cells] += np.einsum("ngo...,goi->ngi...", split_dy, w[(..., *tap)])
        dw[(..., *tap)] = np.einsum(f"ngo{pixel},ngi{pixel}->goi", split_dy, padded[cells])
    return _unpad(_join_channels(dx), pads), dw.reshape(given.shape), dy.sum(_all_but_channels(dy))


def deconv(x, w, bias=None, *, stride=1, padding=0, output_padding=0, dilation=1, groups=1):
    x, w = _float64(x, w)
    w, rank = _grouped(w, x, groups), x.ndim - 2
    options = [_each(option, rank) for option in (stride, dilation, output_padding)]
    axes = zip(x.shape[2:], w.shape[3:], *options, strict=True)
    y = np.zeros((len(x), len(w), w.shape[2], *[(n - 1) * s + (k - 1) * d + 1 + extra for n, k, s, d, extra in axes]))
    for tap, cells in _taps(w.shape[3:], x.shape[2:], stride, dilation):
        y[cells] += np.einsum("ngi...,gio->ngo...", _split_channels(x, len(w)), w[(..., *tap)])
    return _unpad(_join_channels(y), _pairs(padding, rank)) + _per_channel(bias, x)


def deconv_backward(dy, x, w, *, stride=1, padding=0, output_padding=0, dilation=1, groups=1):
    dy, x, given = _float64(dy, x, w)
    w, pixel = _grouped(given, x, groups), "xyz"[: x.ndim - 2]
    padded, split_x = _split_channels(_pad(dy, _pairs(padding, len(pixel))), len(w)), _split_channels(x, len(w))
    dx, dw = np.zeros_like(split_x), np.zeros_like(w)
    for tap, cells in _taps(w.shape[3:], x.shape[2:], stride, dilation):
        dx += np.einsum("ngo...,gio->ngi...", padded[cells], w[(..., *tap)])
        dw[(..., *tap)] = np.einsum(f"ngi{pixel},ngo{pixel}->gio", split_x, padded[cells])
    return _join_channels(dx), dw.reshape(given.shape), dy.sum(_all_but_channels(dy))


def _rows(x):
    return x.reshape(len(x), math.prod(x.shape[1:]))


def linear(x, w, bias=None):
    x, w = _float64(x, w)
    y = _rows(x) @ _rows(w).T
    return y + _per_channel(bias, y)


def linear_backward(dy, x, w):
    dy, x, w = _float64(dy, x, w)
    return (dy @ _rows(w)).reshape(x.shape), (dy.T @ _rows(x)).reshape(w.shape), dy.sum(0)


# Pooling


def _pool_windows(x, kernel, stride, padding, dilation, ceil_mode):
    """The padding as given, that with room for ceil mode's last window, and the cells of each tap."""
    kernel = _each(kernel, x.ndim - 2)
    stride = kernel if stride is None else _each(stride, len(kernel))
    pads, outs = _geometry(x.shape[2:], kernel, stride, padding, dilation, ceil_mode)
    roomy = [(before, after + step) for (before, after), step in zip(pads, stride, strict=True)]
    return pads, roomy, [cells for _, cells in _taps(kernel, outs, stride, dilation)]


def max_pool(x, kernel, *, stride=None, padding=0, dilation=1, ceil_mode=False):
    (x,) = _float64(x)
    _, pads, taps = _pool_windows(x, kernel, stride, padding, dilation, ceil_mode)
    padded = _pad(x, pads, -np.inf)
    return np.max([padded[cells] for cells in taps], axis=0)


def max_pool_backward(dy, x, kernel, *, stride=None, padding=0, dilation=1, ceil_mode=False):
    """Each gradient goes to its window's first maximum, or to its last NaN."""
    dy, x = _float64(dy, x)
    _, pads, taps = _pool_windows(x, kernel, stride, padding, dilation, ceil_mode)
    padded, inside = _pad(x, pads), _pad(np.ones(x.shape, bool), pads)
    best, winner = np.zeros(dy.shape), np.full(dy.shape, -1)
    for number, cells in enumerate(taps):
        wins = inside[cells] & ((winner < 0) | (padded[cells] > best) | np.isnan(padded[cells]))
        best[wins], winner[wins] = padded[cells][wins], number
    dx = np.zeros_like(padded)
    for number, cells in enumerate(taps):
        dx[cells] += np.where(winner == number, dy, 0)
    return _unpad(dx, pads)


def _average_windows(x, kernel, stride, padding, ceil_mode, count_include_pad):
    given, pads, taps = _pool_windows(x, kernel, stride, padding, 1, ceil_mode)
    overhang = [(0, roomy[1] - pair[1]) for pair, roomy in zip(given, pads, strict=True)]
    counted = _pad(_pad(np.ones(x.shape[2:]), given, float(count_include_pad)), overhang)
    return pads, taps, builtins.sum(counted[cells] for cells in taps)


def avg_pool(x, kernel, *, stride=None, padding=0, ceil_mode=False, count_include_pad=True):
    (x,) = _float64(x)
    pads, taps, counts = _average_windows(x, kernel, stride, padding, ceil_mode, count_include_pad)
    padded = _pad(x, pads)
    return builtins.sum(padded[cells] for cells in taps) / counts


def avg_pool_backward(dy, x, kernel, *, stride=None, padding=0, ceil_mode=False, count_include_pad=True):
    dy, x = _float64(dy, x)
    pads, taps, counts = _average_windows(x, kernel, stride, padding, ceil_mode, count_include_pad)
    dx = np.zeros_like(_pad(x, pads))
    for cells in taps:
        dx[cells] += dy / counts
    return _unpad(dx, pads)
