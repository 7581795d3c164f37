"""The geometry of a sliding window, which convolution and pooling share."""

import reprlib
from typing import NamedTuple

from layoutkit.layout import Shape
from layoutkit.problems.base import Operand, integer


class Window(NamedTuple):
    """One spatial axis. Output `o` reads input `o * stride - before + k * dilation` for each `k` below `kernel`."""

    size: int  # of the input
    out: int
    kernel: int
    stride: int = 1
    dilation: int = 1  # 1 is dense
    before: int = 0
    after: int = 0  # as the user gave it: in ceil mode the last window may reach further

    @property
    def span(self) -> int:
        """How many cells lie from the first tap to the last."""
        return (self.kernel - 1) * self.dilation + 1


def spatial_shape(x: Operand) -> Shape:
    if not 3 <= len(x.shape) <= 5:
        raise ValueError(f"x has shape {x.shape}, but needs a batch, channels and one to three spatial axes")
    return x.shape[2:]


def per_axis(name: str, value: object, rank: int, least: int = 1) -> tuple[int, ...]:
    return tuple(integer(name, entry, least) for entry in _entries(name, value, rank))


def padding_pairs(padding: object, rank: int) -> list[tuple[int, int]]:
    pairs = []
    for entry in _entries("padding", padding, rank):
        if isinstance(entry, tuple) and len(entry) != 2:
            raise ValueError(f"an entry of padding is an integer or a (before, after) pair, not {reprlib.repr(entry)}")
        before, after = per_axis("padding", entry, 2, least=0)
        pairs.append((before, after))
    return pairs


def slide(
    sizes: Shape, kernels: Shape, stride: object, padding: object, dilation: object, ceil_mode: bool = False
) -> tuple[Window, ...]:
    """The window of each spatial axis, from options as the user gave them."""
    rank = len(sizes)
    if isinstance(padding, str) and padding not in ("same", "valid"):
        raise ValueError(f"padding must be integers, 'same' or 'valid', not {reprlib.repr(padding)}")
    pairs = padding_pairs(0 if isinstance(padding, str) else padding, rank)
    steps = per_axis("stride", stride, rank), per_axis("dilation", dilation, rank)
    windows = []
    for size, kernel, step, gap, (before, after) in zip(sizes, kernels, *steps, pairs, strict=True):
        span = Window(size, 0, kernel, step, gap).span
        if padding == "same":
            total = max((size - 1) // step * step + span - size, 0)
            before, after = total // 2, total - total // 2
        room = size + before + after - span
        out = (room + step - 1 if ceil_mode else room) // step + 1
        if ceil_mode and (out - 1) * step >= size + before:  # the last window must start before the input ends
            out -= 1
        if out < 1:
            raise ValueError(
                f"a window of {span} cells does not fit an axis of size {size} with padding ({before}, {after}); "
                "add padding or use a smaller kernel"
            )
        windows.append(Window(size, out, kernel, step, gap, before, after))
    return tuple(windows)


def _entries(name: str, value: object, rank: int) -> tuple[object, ...]:
    if not isinstance(value, tuple):
        return (value,) * rank
    if len(value) != rank:
        hint = f"; for one axis's (before, after), write [{value}]" if name == "padding" and len(value) == 2 else ""
        raise ValueError(f"{name} {reprlib.repr(value)} must be one integer, or have {rank} entries{hint}")
    return value
