"""Transforming the weights for Winograd convolution."""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

from layoutkit.kernels.convolution.correlation import Correlation
from layoutkit.kernels.convolution.product import Panels
from layoutkit.kernels.convolution.winograd.transforms import both_axes, evaluate, scaled
from layoutkit.kernels.launch import Share, launcher
from layoutkit.kernels.simd import Pointer, Tile, load_rows, stack, store_rows, unrolled
from layoutkit.placement import Placement
from layoutkit.plan import Packing


class Weights(NamedTuple):
    panels: int
    panel_size: int  # for one tap or point
    first_tap: int
    tap_step: int  # negative to turn the kernel round, as the transposed pass needs


@cache
def _kernel(m: int) -> Callable[..., None]:
    points = (m + 2) ** 2

    def transform_weights(share: Share, g: Weights, w: Pointer, packed: Pointer) -> None:
        """From [panel][tap][...] to [panel][point][...], followed by the taps themselves for tiles at risk."""
        size = g.panel_size
        for panel in range(share.first, share.last):
            for at in range(0, size, w.lanes):
                taps = load_rows(w + (9 * panel + g.first_tap) * size + at, g.tap_step * size, 9)
                store_rows(packed + points * panel * size + at, size, _transformed(m, taps))
                store_rows(packed + (points * g.panels + 9 * panel) * size + at, size, taps)

    return transform_weights


@unrolled
def _transformed(m: int, taps: Tile) -> Tile:
    return stack(*both_axes(lambda row: scaled(m, evaluate(m, row)), [list(taps[i : i + 3]) for i in (0, 3, 6)]))


def packing_of(m: int, task: Correlation, weights: Placement, panels: Panels) -> Packing:
    size = task.reads * panels.width
    geometry = Weights(panels.number, size, *((8, -1) if task.transposed else (0, 1)))
    nbytes = ((m + 2) ** 2 + 9) * panels.number * size * weights.dtype.itemsize
    run = launcher(
        _kernel(m), geometry, [weights.dtype] * 2, jobs=panels.number, cycles=nbytes / 8, threads=task.threads
    )
    return Packing(("winograd", m, task.transposed, weights.key), nbytes, run)
