"""When Winograd convolution pays. The model leaves the threads out, so that they cannot change a result."""

from math import prod

from layoutkit.errors import Unsupported
from layoutkit.kernels import host
from layoutkit.kernels.convolution.correlation import Correlation
from layoutkit.kernels.convolution.slabs import Gradient
from layoutkit.kernels.convolution.winograd import fused
from layoutkit.kernels.convolution.winograd.forward import plan_winograd
from layoutkit.kernels.convolution.winograd.stored import stored_method
from layoutkit.kernels.operands import ceil_div
from layoutkit.plan import Plan
from layoutkit.problems import Conv

# In cycles, for one register of channels.
_TRANSFORM = {2: 110, 4: 260}  # of one tile, in or out
_FUSED = 115  # of one weight's nine taps, with a stack of tiles
_PACK = 14  # of one transformed weight that is not a constant
_FETCH = 12 * host.VECTOR_BYTES / host.LINE_BYTES  # from beyond the second-level cache


def plan_if_faster(task: Correlation, direct_by_default: bool) -> Plan | None:
    """A Winograd plan, unless direct convolution was asked for or would be faster."""
    if not may_use_winograd(task.conv, direct_by_default):
        return None
    lanes, (batch, _, height, width) = host.lanes_of(task.conv.dtype), task.target.placement.shape
    registers_in, registers_out = ceil_div(task.reads, lanes), ceil_div(task.writes, lanes)
    weights, tiles = task.reads * registers_out, {m: batch * ceil_div(height, m) * ceil_div(width, m) for m in (2, 4)}

    def cycles(arithmetic: float, points: int, m: int = 0) -> float:
        """Fetching weights overlaps with the arithmetic, but not perfectly."""
        fetches = points * weights * _FETCH * (points * weights * host.VECTOR_BYTES > host.L2_BYTES)
        transforms = tiles[m] * (registers_in + registers_out) * _TRANSFORM[m] if m else 0
        return max(arithmetic, fetches) + min(arithmetic, fetches) / 4 + transforms

    costs = {}
    if task.conv.algorithm == "auto":
        costs["direct"] = cycles(task.direct_cycles * (1 - 0.5 / height) * (1 - 0.5 / width), 9)
    for m, points in (2, 16), (4, 36):
        packing = 0 if task.weights.constant else points * weights * _PACK
        costs[str(m)] = cycles(points * tiles[m] * (task.reads + 8) * registers_out / 2, points, m) + packing
    if host.REGISTERS == 32 and not task.transposed:
        costs["fused"] = cycles(ceil_div(tiles[4], fused.STACK) * (task.reads + 8) * registers_out * _FUSED, 9, 4)
    best = min(costs, key=costs.__getitem__)
    if best == "direct":
        return None
    return plan_winograd(
        task, fused.fused_method(task) if best == "fused" else stored_method(task, int(best)), costs[best]
    )


def gradient_is_faster(task: Gradient, direct_by_default: bool) -> bool:
    conv = task.conv
    if not may_use_winograd(conv, direct_by_default):
        return False
    tiles = conv.batch * prod(ceil_div(window.out, 4) for window in conv.windows)
    sharing = 1 / min(conv.in_channels, 64) + 1 / min(conv.out_channels, 64)  # of a transform, for each weight
    cycles = tiles * (36 / 2 + _TRANSFORM[4] * sharing) + _TRANSFORM[4]
    return conv.algorithm == "winograd" or cycles < conv.out_pixels * 9 / 2


def may_use_winograd(conv: Conv, direct_by_default: bool) -> bool:
    if conv.algorithm == "direct" or (conv.algorithm == "auto" and direct_by_default):
        return False
    geometry = [(window.kernel, window.stride, window.dilation) for window in conv.windows]
    suits = geometry == [(3, 1, 1)] * 2 and conv.groups == 1
    if conv.algorithm == "winograd" and not suits:
        raise Unsupported(
            "Winograd serves 3×3 kernels in 2-D with stride 1, dilation 1 and one group; use algorithm='auto'"
        )
    return suits and 0 not in (*conv.x_shape, *conv.y_shape)
