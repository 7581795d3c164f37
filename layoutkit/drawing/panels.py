"""Grids with their cells filled in: the plain data that both the SVG and the terminal draw."""

import operator
from collections.abc import Callable
from math import prod
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from layoutkit.drawing.grids import Grid, Index, Slot, colour_axes, logical_grid, memory_grid, span_grid
from layoutkit.layout import Layout
from layoutkit.placement import padded_axes
from layoutkit.storage import Storage

# From Okabe and Ito's palette for colour-blind readers. Cells are light with dark text, so they suit any theme.
HUES = ("#56b4e9", "#e69f00", "#2fb890", "#cc79a7", "#e3d534", "#8f9bea")
INK, ALARM, CALM = "#14181d", "#cf3b2f", "#8a909940"


class Cell(NamedTuple):
    text: str
    fill: str | None
    hover: str
    hatched: bool = False  # padding
    ringed: bool = False  # the one to look at


class Panel(NamedTuple):
    title: str
    note: str
    grid: Grid
    cells: dict[tuple[int, int], Cell]


def layout_panels(layout: Layout, colours: Layout | None = None) -> list[Panel]:
    """Offsets in logical order, and indices in memory order. The colours may be those of another layout."""
    if not layout.size:
        return []
    logical, memory = logical_grid(layout, padded_axes(layout)), memory_grid(layout)
    names = ",".join(layout.format.axis_names[axis] for axis in memory.varying)

    def offset(index: Index, offset: int) -> tuple[str, str]:
        return str(offset), colour(colours or layout, index)

    def indices(index: Index, offset: int) -> tuple[str, str]:
        return ",".join(str(index[axis]) for axis in memory.varying), colour(colours or layout, index)

    return [
        _panel("Logical order", "each cell gives its offset", layout, logical, offset),
        _panel("Memory order", names and f"each cell gives its {names}", layout, memory, indices),
    ]


def tensor_panels(storage: Storage, dirty: NDArray[np.int64]) -> list[Panel]:
    """The values in both orders. `dirty` has the offsets of the padding that is not zero."""
    placement, layout, memory = storage.placement, storage.placement.layout, storage.memory()
    if not placement.size:
        return []
    lowest = placement.span[0] // placement.dtype.itemsize

    def value(index: Index, offset: int) -> tuple[str, str]:
        in_parent = tuple(axis.start + axis.step * i for axis, i in zip(placement.axes, index, strict=True))
        return _short(memory[offset - lowest]), colour(layout, in_parent)

    def stray(offset: int) -> str | None:
        return _short(memory[offset]) if any(memory[offset : offset + 1].tobytes()) else None

    if placement.dense:
        grids = _both_orders(layout, _padded_index(layout, int(dirty[0])) if len(dirty) else None)
    else:
        grids = logical_grid(layout, placement.axes), span_grid(layout, placement.axes)
    note = "" if placement.dense else "empty slots are not in the view"
    return [
        _panel("Logical order", "", layout, grids[0], value, stray),
        _panel("Memory order", note, layout, grids[1], value, stray),
    ]


def error_panels(layout: Layout, wrong: NDArray[np.bool_], worst: Index | None, dirty: NDArray[Any]) -> list[Panel]:
    """The wrong elements, and the padding that is not zero, in both orders."""
    if not layout.size:
        return []
    focus = worst if wrong.any() or not len(dirty) else _padded_index(layout, int(dirty[0]))
    grids = _both_orders(layout, focus)
    shown = np.array([slot.offset for grid in grids for slot in grid.slots.values()])
    strays = set(shown[np.isin(shown, dirty)].tolist())

    def mark(index: Index, offset: int) -> tuple[str, str]:
        return ("×", ALARM) if wrong[index] else ("", CALM)

    panels = [
        _panel(
            title,
            "× is wrong" if wrong.any() else "≠0 is in the padding",
            layout,
            grid,
            mark,
            lambda offset: "≠0" if offset in strays else None,
        )
        for title, grid in zip(("Logical order", "Memory order"), grids, strict=True)
    ]
    for panel in panels:
        for place, slot in panel.grid.slots.items():
            if slot.at == worst and wrong[worst]:
                cell = panel.cells[place]
                panel.cells[place] = cell._replace(hover=f"{cell.hover}: the worst", ringed=True)
    return panels


def colour(layout: Layout, index: Index) -> str:
    """A hue for each block, or without blocks for each channel, which deepens along the block."""
    axes, digits = colour_axes(layout), layout.digits
    if layout.blocks:
        within = digits[len(layout.shape) :][-2:]  # a third level of blocks takes hues too, to set its runs apart
        between = [digit for digit in digits if digit.axis in axes and digit not in within]
    else:
        between = [digit for digit in digits if digit.axis in axes]
        within = tuple(sorted(digit for digit in digits if axes and digit.axis > axes[0]))
    hue = depth = 0
    for digit in between:
        size = digit.size + (digit.size % len(HUES) == 0)  # or neighbours along the outer digit would share a hue
        hue = hue * size + index[digit.axis] // digit.weight
    for digit in within:
        depth = depth * digit.size + index[digit.axis] // digit.weight % digit.size
    strength = 0.4 + 0.55 * (depth + 0.5) / prod(digit.size for digit in within)
    return "#" + bytes(round(255 - (255 - part) * strength) for part in bytes.fromhex(HUES[hue % len(HUES)][1:])).hex()


def _both_orders(layout: Layout, focus: Index | None) -> tuple[Grid, Grid]:
    return logical_grid(layout, padded_axes(layout), focus), memory_grid(layout, focus)


def _padded_index(layout: Layout, offset: int) -> Index | None:
    return Layout(layout.format, layout.padded_shape).index(offset)


def _panel(
    title: str,
    note: str,
    layout: Layout,
    grid: Grid,
    element: Callable[[Index, int], tuple[str, str]],
    stray: Callable[[int], str | None] = lambda offset: None,
) -> Panel:
    """`element` gives the text and colour of an element, and `stray` the text of padding that is not zero."""

    def cell(slot: Slot) -> Cell:
        index, offset = slot
        if index is None:
            return Cell("", None, f"not in the view, at offset {offset}")
        if all(map(operator.lt, index, layout.shape)):
            return Cell(*element(index, offset), f"{index} at offset {offset}")
        if (text := stray(offset)) is not None:
            return Cell(text, ALARM, f"padding at offset {offset} is not zero", hatched=True)
        return Cell("", None, f"padding at offset {offset}", hatched=True)

    note = ", ".join(filter(None, [grid.fixed and f"at {grid.fixed}", note]))
    return Panel(title, note, grid, {place: cell(slot) for place, slot in grid.slots.items()})


def _short(value: Any) -> str:
    """A value in a few characters."""
    item = value.item() if isinstance(value, np.generic) else value
    if isinstance(item, float):
        if item.is_integer() and abs(item) < 1e6:
            return f"{item:.0f}"
        return f"{item:.2f}" if 0.01 <= abs(item) < 10 else f"{item:.3g}" if 10 <= abs(item) < 999 else f"{item:.0e}"
    text = str(item)
    return text if len(text) <= 8 else f"{text[:7]}…"
