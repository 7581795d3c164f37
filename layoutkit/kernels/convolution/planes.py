"""2-D images with zeros all round, for kernels that read a fixed block of pixels wherever it falls."""

from typing import NamedTuple

from layoutkit.kernels.convolution.channels import Channels, channels_of
from layoutkit.kernels.simd import Tile, at_least, at_most, convert, either, reinterpret, stack
from layoutkit.placement import Placement


class Planes(NamedTuple):
    height: int
    width: int
    top: int  # the padding before the first row and column
    left: int
    image_stride: int
    row_stride: int
    column_stride: int
    channels: Channels


def planes_of(images: Placement, top: int = 0, left: int = 0) -> Planes:
    batch, channels, height, width = images.axes
    strides = batch.stride, height.stride, width.stride
    return Planes(height.extent, width.extent, top, left, *strides, channels_of(images, channels.extent))


def clamped(start: Tile, count: int, size: Tile, stride: Tile) -> tuple[list[Tile], list[Tile]]:
    """For consecutive positions on an axis: the offset of the nearest one within it, and whether each is within."""
    positions = [start + i for i in range(count)]
    return [at_most(at_least(p, 0), size - 1) * stride for p in positions], [(p >= 0) & (p < size) for p in positions]


def only_inside(values: Tile, inside: list[Tile]) -> Tile:
    """Zeros in place of the rows that are not inside, which can only be at the ends. No NaN gets through."""

    def masked() -> Tile:
        bits = reinterpret(values, f"int{values.bits}")
        return reinterpret(bits & -convert(stack(*inside), "int64"), values)

    return either(inside[0] & inside[-1], lambda: values, masked)
