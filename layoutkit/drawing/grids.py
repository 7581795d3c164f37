"""Which slots of a tensor a picture shows, and in which rows and columns. A large tensor is elided."""

from collections.abc import Callable, Iterable, Sequence
from itertools import product
from math import prod
from typing import NamedTuple

from layoutkit.layout import Digit, Layout, Shape
from layoutkit.placement import Axis

Index = tuple[int, ...]

_ROWS, _COLUMNS = 24, 20  # a 16 × 16 block and the end of each axis; they bound the size of every picture
_NARROW, _WIDE = 8, 16  # a row of memory grows until it is this narrow at least, and no wider than this
_FEWEST = 4  # indices of an elided axis; fewer would be mostly dots, so it is held at one index
_LONG_OFFSETS = 10**8  # past this, fewer cells fit


class Slot(NamedTuple):
    at: Index | None  # the logical index: past the shape in padding, and None in memory that a view steps over
    offset: int


class Line(NamedTuple):
    """A row or a column."""

    label: str
    group: str = ""  # the outer indices, where they change
    spaced: bool = False  # a block or a group starts here


class Grid(NamedTuple):
    rows: list[Line | None]  # None for a stretch that is left out
    columns: list[Line | None]
    slots: dict[tuple[int, int], Slot]  # by row and column
    fixed: str = ""  # the axes of which only one index is shown
    varying: tuple[int, ...] = ()  # in memory order, the axes that change along a row


def colour_axes(layout: Layout) -> list[int]:
    """The blocked axes; or without any, the channels."""
    return sorted({axis for axis, _ in layout.blocks}) or list(range(len(layout.shape)))[:2][-1:]


def logical_grid(layout: Layout, axes: Sequence[Axis], focus: Index | None = None) -> Grid:
    """The leading axes down and the others across, so that it reads as NumPy would print it. `focus` is shown."""
    names, rank, coloured = layout.format.axis_names, len(axes), colour_axes(layout)
    leading = 3 if names.startswith("goi") else 2
    split = coloured[-1] if len(coloured) > 1 else max(0, min(leading, rank - 1))
    kept: list[list[int]] = []
    for side, room in (range(split), _ROWS), (range(split, rank), _columns_for(layout)):
        wishes = [(axis - side.start, room) for axis in (*coloured, *reversed(side)) if axis in side]
        for axis, count in zip(side, _share([axes[axis].extent for axis in side], room, wishes), strict=True):
            block = layout.format.block_size(axis)
            kept.append(_keep(axes[axis].extent, count, layout.shape[axis], block, focus[axis] if focus else 0))
    fixed = [axis for axis in range(rank) if len(kept[axis]) == 1 < axes[axis].extent]

    def lines(side: range, prefixed: bool) -> tuple[list[Line | None], dict[int, Index]]:
        shown = [axis for axis in side if len(kept[axis]) > 1] or list(side[-1:])

        def line(index: Index, previous: Index | None) -> Line:
            if not shown:
                return Line("")
            *outer, inner = [(axis, index[axis - side.start]) for axis in shown]
            starts = previous is None or any(previous[axis - side.start] != i for axis, i in outer)
            name, blocks = names[inner[0]], axes[inner[0]].blocks
            at_block = bool(blocks) and (axes[inner[0]].start + axes[inner[0]].step * inner[1]) % blocks[-1][0] == 0
            label = f"{name}={inner[1]}" if prefixed or starts else str(inner[1])
            return Line(label, _assignments(names, outer) if starts else "", starts or at_block)

        sizes = [1 if axis in fixed else axes[axis].extent for axis in side]
        return _lines([kept[axis] for axis in side], sizes, line)

    (rows, down), (columns, across) = lines(range(split), True), lines(range(split, rank), False)
    slots = {
        (row, column): Slot(head + tail, sum(map(Axis.offset, axes, head + tail)))
        for row, head in down.items()
        for column, tail in across.items()
    }
    return Grid(rows, columns, slots, _assignments(names, [(axis, kept[axis][0]) for axis in fixed]))


def memory_grid(layout: Layout, focus: Index | None = None) -> Grid:
    """The buffer from its start, wrapped so that a row is a block, or a few short runs."""
    outer, inner = _wrap(layout)
    names, coloured = layout.format.axis_names, colour_axes(layout)
    varying = tuple(sorted({digit.axis for digit in inner}))
    others = [axis for axis, size in enumerate(layout.shape) if axis not in varying and size > 1]

    def keep(digits: list[Digit], counts: list[int]) -> list[list[int]]:
        places = [focus[digit.axis] // digit.weight % digit.size if focus else 0 for digit in digits]
        return [_keep(d.size, count, d.size, 1, place) for d, count, place in zip(digits, counts, places, strict=True)]

    def slot(digits: list[Digit], places: Index) -> Slot:
        index = [0] * len(names)
        for digit, place in zip(digits, places, strict=True):
            index[digit.axis] += place * digit.weight
        return Slot(tuple(index), sum(place * digit.stride for digit, place in zip(digits, places, strict=True)))

    def row(places: Index, previous: Index | None) -> Line:
        index, offset = slot(outer, places)
        assert index is not None
        group, before = (
            at and _assignments(names, [(axis, at[axis]) for axis in others])
            for at in (index, previous and slot(outer, previous).at)
        )
        return Line(str(offset), "" if group == before else group or "", len(places) > 1 and places[-1] == 0)

    def column(places: Index, previous: Index | None) -> Line:
        return Line(f"+{slot(inner, places).offset}", spaced=len(places) > 1 and places[-1] == 0)

    sizes = [digit.size for digit in inner]
    counts = [min(size, _columns_for(layout)) for size in sizes]
    columns, across = _lines(keep(inner, counts), sizes, column)
    room = min(32, _ROWS * _WIDE // len(across))
    inwards = list(enumerate(outer))[::-1]
    block = prod(size for _, size in layout.blocks)
    wishes = [(position, room) for position, digit in inwards if digit.stride < block]  # one whole block,
    wishes += [(position, 3) for position, digit in inwards if digit.axis in coloured]  # a few colours,
    wishes += [(position, room) for position, _ in inwards]  # and whatever else fits
    sizes = [digit.size for digit in outer]
    rows, down = _lines(keep(outer, _share(sizes, room, wishes)), sizes, row)
    slots = {(r, c): slot(outer + inner, head + tail) for r, head in down.items() for c, tail in across.items()}
    return Grid(rows, columns, slots, varying=varying)


def span_grid(layout: Layout, axes: Sequence[Axis]) -> Grid:
    """The start of the memory that a view reaches over, with the slots that it steps over."""
    width = min(layout.blocks[-1][1], _WIDE) if layout.blocks else _NARROW
    upwards = [range(axis.extent)[:: 1 if axis.offset(0) <= axis.offset(axis.extent - 1) else -1] for axis in axes]
    low, high = (sum(axis.offset(way[end]) for axis, way in zip(axes, upwards, strict=True)) for end in (0, -1))
    first = low - low % width
    stop = min(high + 1, first + width * _WIDE)
    found: dict[int, Index] = {low: ()}
    for axis, way in zip(axes, upwards, strict=True):
        steps = {axis.offset(i) - axis.offset(way[0]): i for i in reversed(way[: stop - low])}
        found = {at + step: (*index, i) for at, index in found.items() for step, i in steps.items() if at + step < stop}
    rows: list[Line | None] = [Line(str(offset)) for offset in range(first, stop, width)]
    slots = {divmod(offset - first, width): Slot(found.get(offset), offset) for offset in range(first, stop)}
    return Grid(rows if stop > high else [*rows, None], [Line(f"+{place}") for place in range(width)], slots)


def _columns_for(layout: Layout) -> int:
    return _COLUMNS if layout.size < _LONG_OFFSETS else _NARROW


def _assignments(names: str, indices: Iterable[tuple[int, int]]) -> str:
    return " ".join(f"{names[axis]}={index}" for axis, index in indices)


def _wrap(layout: Layout) -> tuple[list[Digit], list[Digit]]:
    """The digits that count the rows of memory, and those that count along a row. One may be split between them."""
    outer = [digit for digit in layout.digits if digit.size > 1]
    inner: list[Digit] = []
    while outer and (width := prod(digit.size for digit in inner)) < _NARROW:
        axis, size, weight, stride = outer.pop()
        taken = max(count for count in range(1, _WIDE // width + 1) if size % count == 0)
        if not inner and (size <= _COLUMNS or taken < _NARROW):
            taken = size
        if taken > 1:
            inner.insert(0, Digit(axis, taken, weight, stride))
        if taken < size:
            outer.append(Digit(axis, size // taken, weight * taken, stride * taken))
            break
    return outer, inner


def _share(sizes: Sequence[int], room: int, wishes: Iterable[tuple[int, int]]) -> list[int]:
    """How many indices of each nested dimension fit in `room` lines. Each (dimension, count) is granted in turn."""
    counts = [1] * len(sizes)
    for position, wish in wishes:
        others = prod(counts) // counts[position]
        wanted = min(sizes[position], wish)
        if room // others >= min(wanted, _FEWEST):
            counts[position] = max(counts[position], min(wanted, room // others))
    return counts


def _keep(size: int, count: int, end: int, block: int, focus: int) -> list[int]:
    """At most `count` indices: the first ones, in whole blocks, and a few at the focus or where the elements end."""
    if count >= size:
        return list(range(size))
    if count == 1:
        return [focus]
    tail = max(1, count // 5)
    head = (count - tail) // block * block or count - tail
    centre = focus if focus >= head else end
    start = max(head, min(centre - tail // 2, size - tail))
    return [*range(head), *range(start, start + tail)]


def _lines(
    kept: Sequence[Sequence[int]], sizes: Sequence[int], line: Callable[[Index, Index | None], Line]
) -> tuple[list[Line | None], dict[int, Index]]:
    """A line for each combination of the kept indices, with None wherever some are skipped; and each one's indices."""
    lines: list[Line | None] = []
    indices: dict[int, Index] = {}
    previous, expected = None, 0
    for index in product(*kept):
        number = _flat(index, tuple(sizes))
        if number != expected:
            lines.append(None)
        indices[len(lines)] = index
        lines.append(line(index, previous))
        previous, expected = index, number + 1
    return lines if expected == prod(sizes) else [*lines, None], indices


def _flat(index: Index, sizes: Shape) -> int:
    return sum(i % size * prod(sizes[axis + 1 :]) for axis, (i, size) in enumerate(zip(index, sizes, strict=True)))
