"""Images whose channels lie in contiguous runs. nChw8c, nChw16c and nhwc differ only in these strides."""

from typing import NamedTuple

from layoutkit.kernels import host
from layoutkit.placement import Placement, dense
from layoutkit.problems import Window

SPATIAL_AXES = 3  # 1-D and 2-D are 3-D with sizes of one


class Grid(NamedTuple):
    """Strides in elements. Channel `c` is at `c // run * run_stride + c % run`."""

    image: int
    depth: int
    height: int
    width: int
    run: int  # channels that lie side by side; all of them if there are no blocks
    run_stride: int


def pixel_strides(placement: Placement) -> tuple[int, int, int, int] | None:
    """The strides of the batch, depth, height and width, unless one of them is blocked."""
    batch, _, *spatial = placement.axes
    if len(spatial) > SPATIAL_AXES or any(axis.blocks for axis in (batch, *spatial)):
        return None
    depth, height, width = [0] * (SPATIAL_AXES - len(spatial)) + [axis.stride for axis in spatial]
    return batch.stride, depth, height, width


def grid_of(placement: Placement) -> Grid | None:
    """The placement as a grid, if it is one. A view that starts on a block is."""
    strides, channels = pixel_strides(placement), placement.axes[1]
    if strides is None:
        return None
    if not channels.blocks:
        return Grid(*strides, max(channels.extent, 1), 0) if channels.stride == 1 or channels.extent <= 1 else None
    (run, step), *others = channels.blocks
    if others or (step, channels.start, channels.step) != (1, 0, 1):
        return None
    return Grid(*strides, run, channels.stride)


def vector_blocked(placement: Placement) -> Placement:
    """A dense placement of the same shape, with one register of channels to a block. It suits every kernel."""
    return dense(f"aBx{host.lanes_of(placement.dtype)}b", placement.shape, placement.dtype)


def three_axes(windows: tuple[Window, ...]) -> tuple[Window, ...]:
    """The windows of the depth, height and width."""
    return (Window(1, 1, 1),) * (SPATIAL_AXES - len(windows)) + windows
