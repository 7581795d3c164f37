"""Winograd with weights that are transformed beforehand. They grow fourfold, so many tiles must share them."""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

from layoutkit.kernels import host
from layoutkit.kernels.convolution.correlation import Correlation, panel_weights
from layoutkit.kernels.convolution.product import ROWS, multiply_rows, panel_channels, panels_of
from layoutkit.kernels.convolution.winograd.forward import Job, Method, Winograd
from layoutkit.kernels.convolution.winograd.outputs import Taps
from layoutkit.kernels.convolution.winograd.transforms import both_axes, evaluate, scaled
from layoutkit.kernels.launch import Share, launcher
from layoutkit.kernels.simd import Pointer, Tile, load_rows, stack, store_rows, unrolled
from layoutkit.plan import Packing

_DEPTH = 256  # the longest sum in one product; the error of longer ones would pass 1e-5
_BLOCK = 5  # stacks in a block, if the weights just fill the second-level cache
_LEAST_BLOCK = 2
_INPUT_BYTES = 4 * 2**20  # the most for a block's transformed inputs
_NEAR = 1 / 2  # of the second-level cache; weights that take no more stay in it


def stored_method(task: Correlation, m: int) -> Method:
    """The packed weights are [panel][point][channel][width], and then the plain [panel][tap][channel][width]."""
    conv, points, panels = task.conv, (m + 2) ** 2, panels_of(task.writes, task.conv.dtype)
    size, weights = task.reads * panels.width, panel_weights(conv, panels.width, task.transposed)
    nbytes = (points + 9) * panels.number * size * conv.dtype.itemsize
    geometry = Weights(panels.number, size, *((8, -1) if task.transposed else (0, 1)))
    pack = launcher(_packer(m), geometry, [conv.dtype] * 2, jobs=panels.number, cycles=nbytes / 8, threads=task.threads)

    # The further the weights overflow the cache, the more tiles must share each fetch of them.
    overflow = nbytes * points / (points + 9) / host.L2_BYTES
    affordable = _INPUT_BYTES // (points * ROWS * task.reads * conv.dtype.itemsize)
    return Method(
        name=f"winograd F({m}×{m}, 3×3)",
        m=m,
        routine=_multiplier(points),
        panels=panels,
        weights=weights,
        packings={1: Packing(("winograd", m, task.transposed, weights.key), nbytes, pack)},
        taps=Taps(points * panels.number * size, 9 * size, size, panels),
        stack=ROWS,
        block=max(min(round(_BLOCK * overflow**0.5), affordable), _LEAST_BLOCK),
        points_inside=False,
        prefetches=overflow > _NEAR,
    )


@cache
def _multiplier(points: int) -> Callable[[Winograd, Job], None]:
    def multiply_points(g: Winograd, job: Job) -> None:
        for point in range(points):
            for start in range(0, g.reads, _DEPTH):
                weights = job.w + ((job.panel * points + point) * g.reads + start) * g.panels.width
                _multiply(g, job, point, start, min(_DEPTH, g.reads - start), weights)

    return multiply_points


@unrolled
def _multiply(g: Any, job: Any, point: Tile, start: Tile, depth: Tile, weights: Pointer) -> None:
    """The weights that follow these are the next to be used, and are fetched meanwhile."""

    def ahead(tile: Tile) -> tuple[Pointer, Tile]:
        return weights + depth * (g.panels.width + tile / ROWS * g.ahead_step), g.ahead_step

    left = job.inputs + point * g.point_step, g.tile_offsets, g.channel_offsets + start, depth
    products, channels = job.products + point * g.product_step, panel_channels(g.panels, job.panel)
    multiply_rows(g.panels, products, start, job.tiles, channels, left, (weights, g.panels.one_run, 1), ahead)


class Weights(NamedTuple):
    panels: int
    size: int  # of one panel's tap or point
    first_tap: int
    tap_step: int  # negative to turn the kernel round, as the transposed pass needs


@cache
def _packer(m: int) -> Callable[..., None]:
    points = (m + 2) ** 2

    def transform_weights(share: Share, g: Weights, w: Pointer, packed: Pointer) -> None:
        for panel in range(share.first, share.last):
            for at in range(0, g.size, w.lanes):
                taps = load_rows(w + (9 * panel + g.first_tap) * g.size + at, g.tap_step * g.size, 9)
                store_rows(packed + points * panel * g.size + at, g.size, _transformed(m, taps))
                store_rows(packed + (points * g.panels + 9 * panel) * g.size + at, g.size, taps)

    return transform_weights


@unrolled
def _transformed(m: int, taps: Tile) -> Tile:
    return stack(*both_axes(lambda row: scaled(m, evaluate(m, row)), [list(taps[i : i + 3]) for i in (0, 3, 6)]))
