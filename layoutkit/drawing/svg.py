"""Figures in SVG. They use no script, style sheet or id, and their labels take the colour of the page's text."""

from collections.abc import Iterable, Sequence
from html import escape
from typing import NamedTuple

from layoutkit.drawing.grids import Line
from layoutkit.drawing.panels import ALARM, HUES, INK, Cell, Panel
from layoutkit.drawing.words import Part

SANS, MONO = "Helvetica,Arial,sans-serif", "Menlo,Consolas,monospace"
GREY = "#8a9099"  # stands out from both white and black
_ROW, _SPACE, _ELLIPSIS = 18, 4, 14  # in pixels
_PARTS_WIDTH = 860


class Figure(NamedTuple):
    width: int
    height: int
    body: str

    def at(self, x: int, y: int) -> str:
        return f'<g transform="translate({x} {y})">{self.body}</g>'

    def element(self, label: str, style: str = "") -> str:
        """A whole `<svg>`. The label is for screen readers."""
        return (
            f'<svg xmlns="http://www.w3.org/2000/svg" role="img" aria-label="{escape(label)}" width="{self.width}" '
            f'height="{self.height}" viewBox="0 0 {self.width} {self.height}" font-family="{SANS}" font-size="10" '
            f'fill="currentColor" style="{style}">{self.body}</svg>'
        )


def text(x: float, y: float, content: str, **attributes: object) -> str:
    return f'<text x="{x:g}" y="{y:g}"{_attributes(attributes)}>{escape(content)}</text>' if content else ""


def box(x: float, y: float, width: float, height: float, hover: str = "", **attributes: object) -> str:
    start = f'<rect x="{x:g}" y="{y:g}" width="{width:g}" height="{height:g}"{_attributes(attributes)}'
    return f"{start}><title>{escape(hover)}</title></rect>" if hover else f"{start}/>"


def width_of(labels: Iterable[str], size: int = 10) -> int:
    """About how wide the widest label is drawn."""
    return round(size * max((sum(0.29 if c in ",. il" else 0.58 for c in label) for label in labels), default=0))


def stack(figures: Sequence[Figure], space: int, across: bool = False) -> Figure:
    """The figures one below another, or side by side."""
    position, bodies = 0, []
    for figure in figures:
        bodies.append(figure.at(position, 0) if across else figure.at(0, position))
        position += (figure.width if across else figure.height) + space
    width, height = (max(sizes) for sizes in list(zip(*figures, strict=True))[:2])
    return Figure(position - space if across else width, height if across else position - space, "".join(bodies))


def caption(content: str, size: int = 13, **attributes: object) -> Figure:
    width = round(len(content) * size * 0.61) if attributes.get("font_family") == MONO else width_of([content], size)
    return Figure(width, size + 4, text(0, size, content, font_size=size, **attributes))


def parts_figure(parts: Sequence[Part]) -> Figure:
    """The tag taken apart: a card for each dimension of memory, outermost first."""
    x = y = right = 0
    height = 79 if any(part.blocked for part in parts) else 66
    bodies = []
    for part in parts:
        stride = f"stride {part.stride:,}"
        lines = part.meaning.replace(" of ", " of\n").splitlines()
        width = max(width_of([*lines, stride], 11) + 14, width_of([part.text], 24) + 22, 76)
        if x and x + width > _PARTS_WIDTH:
            x, y = 0, y + height + 6
        middle = x + width / 2
        bodies += [
            box(
                x,
                y,
                width,
                height,
                rx=7,
                fill=HUES[0] if part.blocked else GREY,
                opacity=0.26 if part.blocked else 0.15,
            ),
            text(middle, y + 25, part.text, font_size=20, font_weight="bold", font_family=MONO),
            *(text(middle, y + 43 + 13 * number, line) for number, line in enumerate(lines)),
            text(middle, y + height - 9, stride, opacity=0.7),
        ]
        x, right = x + width + 6, max(right, x + width)
    return Figure(right, y + height, f'<g text-anchor="middle" font-size="11">{"".join(bodies)}</g>')


def panel_figure(panel: Panel) -> Figure:
    """A grid under its title. Each row has its index on the left, and the outer indices on the right."""
    rows, columns = panel.grid.rows, panel.grid.columns
    labels = [cell.text for cell in panel.cells.values()] + [column.label for column in columns if column]
    width = max(width_of(labels) + 6, 20)
    left = width_of(row.label for row in rows if row) + 8
    top = 50 if any(column and column.group for column in columns) else 38
    xs, right = _positions(columns, left, width)
    ys, bottom = _positions(rows, top, _ROW)

    margins, groups_end = [], 0
    for x, column in zip(xs, columns, strict=True):
        if column is None:
            margins += [text(x + _ELLIPSIS / 2, y + 11, "…") for y, row in zip(ys, rows, strict=True) if row][::4]
            continue
        margins.append(text(x + (width - 1) / 2, top - 5, column.label))
        if column.group and x >= groups_end:
            margins.append(text(x + 1, top - 18, column.group, text_anchor="start"))
            groups_end = x + width_of([column.group]) + 4
    for y, row in zip(ys, rows, strict=True):
        if row is None:
            margins.append(text((left + right) / 2, y + 10, "· · ·", font_weight="bold"))
        else:
            margins.append(text(left - 5, y + 12, row.label, text_anchor="end"))
            margins.append(text(right + 5, y + 12, row.group, text_anchor="start"))

    cells = (_cell(cell, xs[column], ys[row], width - 1) for (row, column), cell in panel.cells.items())
    note = panel.note and f'<tspan dx="8" font-size="11" font-weight="normal" opacity=".7">{escape(panel.note)}</tspan>'
    body = (
        f'<text y="13" font-size="13" font-weight="bold">{escape(panel.title)}{note}</text>'
        f'<g text-anchor="middle"><g opacity=".7">{"".join(margins)}</g><g fill="{INK}">{"".join(cells)}</g></g>'
    )
    right += width_of(row.group for row in rows if row) + 8
    title_width = width_of([panel.title], 14) + width_of([panel.note], 10) + 12
    return Figure(max(right, groups_end, title_width), bottom + 2, body)


def _positions(lines: Sequence[Line | None], start: int, step: int) -> tuple[list[int], int]:
    """Where each line starts, and where the last one ends."""
    positions = []
    for previous, line in zip([None, *lines], lines, strict=False):
        start += _SPACE if line and previous and line.spaced else 0
        positions.append(start)
        start += step if line else _ELLIPSIS
    return positions, start


def _cell(cell: Cell, x: int, y: int, width: int) -> str:
    height = _ROW - 1
    outline = f"M{x} {y}h{width}v{height}h-{width}z"
    if cell.hatched and not cell.text:
        half, run = height / 2, width / 2
        outline += f"m{run:g} 0l-{run:g} {half:g}m0 {half:g}l{width}-{height}m0 {half:g}l-{run:g} {half:g}"
    paint = f'fill="{cell.fill}"' if cell.fill else f'fill="#0000" stroke="{GREY}" stroke-width=".6"'
    ring = ' stroke="currentColor" stroke-width="1.5"' if cell.ringed else ""
    label = text(x + width / 2, y + 12, cell.text, **({"fill": "#fff"} if cell.fill == ALARM else {}))
    return f'<g><title>{escape(cell.hover)}</title><path d="{outline}" {paint}{ring}/>{label}</g>'


def _attributes(attributes: dict[str, object]) -> str:
    return "".join(f' {name.replace("_", "-")}="{escape(str(value))}"' for name, value in attributes.items())
