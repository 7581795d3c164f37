"""A layout as coloured text."""

from itertools import accumulate

from rich.text import Text

from layoutkit.drawing import words
from layoutkit.drawing.panels import INK, Panel, layout_panels
from layoutkit.layout import Layout


def layout_text(layout: Layout) -> list[Text]:
    """The sections of the picture. Only prose may be wrapped."""
    table = [("part", "holds", "index", "stride")]
    table += [(part.text, part.meaning, part.term, f"{part.stride:,}") for part in words.parts(layout)]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    header, *parts = ("  " + "   ".join(map(str.ljust, row, widths)).rstrip() for row in table)
    return [
        Text(words.heading(layout), "bold"),
        Text.assemble((header, "dim"), *(f"\n{part}" for part in parts)),
        Text(f"{words.sentence(layout)}\n{words.padding(layout)}"),
        *map(_panel_text, layout_panels(layout)),
        Text.assemble(("Offset", "bold"), f"\n  {words.formula(layout)}", no_wrap=True),
        Text.assemble(
            ("In NumPy", "bold"), *(f"\n  {line}" for line in words.recipe(layout).splitlines()), no_wrap=True
        ),
    ]


def _panel_text(panel: Panel) -> Text:
    rows, columns = panel.grid.rows, panel.grid.columns
    left = max(len(row.label) for row in rows if row) + 2
    widths = [len(column.label) if column else 1 for column in columns]
    for (_, place), filled in panel.cells.items():
        widths[place] = max(widths[place], len(filled.text), 2)
    gaps = [" " if number == 0 or column is None or column.spaced else "" for number, column in enumerate(columns)]
    starts = accumulate((len(gap) + width + 1 for gap, width in zip(gaps, widths, strict=True)), initial=left)

    groups = labels = ""
    for column, start, gap, width in zip(columns, starts, gaps, widths, strict=False):
        if column and column.group and len(groups) <= start:
            groups = groups.ljust(start + len(gap) + 1) + column.group
        labels = labels.ljust(start + len(gap)) + (column.label if column else "…").rjust(width + 1)
    lines = [Text.assemble((panel.title, "bold"), (panel.note and f": {panel.note}", "dim"))]
    lines += [Text(header, "dim") for header in (groups, labels) if header.strip()]
    for number, row in enumerate(rows):
        line = Text.assemble(((row.label if row else "⋮").rjust(left), "dim"))
        for place, (gap, width) in enumerate(zip(gaps, widths, strict=True) if row else ()):
            cell = panel.cells.get((number, place))
            line.append(gap)
            if cell is None or cell.hatched:
                line.append(" " + ("/" * width if cell else "…"), "dim")
            else:
                line.append(cell.text.rjust(width + 1), f"{INK} on {cell.fill}")
        lines.append(line.append(f"  {row.group}" if row and row.group else "", "dim"))
    return Text("\n", no_wrap=True).join(lines)
