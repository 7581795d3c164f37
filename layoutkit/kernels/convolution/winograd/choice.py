"""When Winograd convolution pays. The model leaves the threads out, so that they cannot change a result."""

from math import prod

from layoutkit.errors import Unsupported
from layoutkit.kernels import host
from layoutkit.kernels.convolution.correlation import Correlation
from layoutkit.kernels.convolution.direct import direct_cycles
from layoutkit.kernels.convolution.slabs import Gradient
from layoutkit.problems import Conv

# In cycles, for one register of channels.
_TRANSFORM = {2: 90, 4: 230}  # of one tile, in or out
_FETCH = 12  # of weights, from beyond the second-level cache
_PACK = 14  # of weights that are not a constant


def winograd_sizes(conv: Conv, direct_by_default: bool) -> tuple[int, ...]:
    """The tile sizes that may be chosen, with 0 for direct convolution."""
    if conv.algorithm == "direct" or (conv.algorithm == "auto" and direct_by_default):
        return (0,)
    geometry = [(window.kernel, window.stride, window.dilation) for window in conv.windows]
    suits = geometry == [(3, 1, 1)] * 2 and conv.groups == 1
    if conv.algorithm == "winograd" and not suits:
        raise Unsupported(
            "Winograd serves 3×3 kernels in 2-D with stride 1, dilation 1 and one group; use algorithm='auto'"
        )
    if not suits or 0 in (*conv.x_shape, *conv.y_shape):
        return (0,)
    return (2, 4) if conv.algorithm == "winograd" else (0, 2, 4)


def gradient_size(task: Gradient, direct_by_default: bool) -> int:
    """The tile size for the gradient of the weights, or 0."""
    conv = task.conv
    sizes = winograd_sizes(conv, direct_by_default)
    if len(sizes) < 3:
        return sizes[-1]
    tiles = conv.batch * prod(-(-window.out // 4) for window in conv.windows)
    per_weight = (
        tiles * (36 / 2 + _TRANSFORM[4] * (1 / min(conv.in_channels, 64) + 1 / min(conv.out_channels, 64)))
        + _TRANSFORM[4]
    )
    return 4 if per_weight < conv.out_pixels * 9 / 2 else 0


def cycles_of(task: Correlation, m: int) -> float:
    lanes = host.lanes_of(task.conv.dtype)
    batch, _, height, width = task.target.placement.shape
    registers_in, registers_out = -(-task.reads // lanes), -(-task.writes // lanes)
    if m:
        points, tiles = (m + 2) ** 2, batch * -(-height // m) * -(-width // m)
        arithmetic = points * tiles * (task.reads + 8) * registers_out / 2
        transforms = tiles * (registers_in + registers_out) * _TRANSFORM[m]
    else:
        points, arithmetic, transforms = (
            9,
            direct_cycles(task) * (1 - 2 / 3 / max(height, 1)) * (1 - 2 / 3 / max(width, 1)),
            0,
        )
    weights = points * task.reads * registers_out * host.VECTOR_BYTES / host.LINE_BYTES
    fetches = weights * _FETCH * (weights * host.LINE_BYTES > host.L2_BYTES)
    packing = 0 if task.weights.constant or not m else weights * _PACK
    return max(arithmetic, fetches) + min(arithmetic, fetches) / 4 + transforms + packing
