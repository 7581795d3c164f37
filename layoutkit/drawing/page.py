"""Pieces of HTML for Jupyter. Every argument that is not itself a piece is escaped."""

from collections.abc import Iterable, Sequence
from html import escape

from layoutkit.drawing.svg import MONO, Figure

_LEAST_SCALE, _MOST_SCALE = 0.8, 1.25  # figures shrink this far to stay side by side, and then wrap


def card(title: str, *pieces: str) -> str:
    heading = f'<div style="font-size:15px;font-weight:bold">{escape(title)}</div>'
    return (
        f'<div style="display:grid;grid-template-columns:100%;gap:10px;margin:6px 0">{heading}{"".join(pieces)}</div>'
    )


def paragraph(content: str) -> str:
    # The class keeps MathJax from reading a dollar sign as the start of a formula.
    return f'<div class="tex2jax_ignore" style="max-width:70em;line-height:1.45">{escape(content)}</div>'


def code(content: str) -> str:
    style = "margin:0;padding:8px 12px;border-radius:6px;background:#8a909922;white-space:pre-wrap;width:fit-content"
    return f'<pre style="{style};word-break:normal;font:12.5px/1.5 {MONO}">{escape(content)}</pre>'


def figures(labelled: Iterable[tuple[str, Figure]]) -> str:
    """Figures side by side, each with a label for screen readers."""
    elements = []
    for label, figure in labelled:
        least = round(figure.width * _LEAST_SCALE)
        style = f"flex:{least} 1 {least}px;min-width:0;max-width:{figure.width * _MOST_SCALE:g}px;height:auto"
        elements.append(figure.element(label, style))
    return f'<div style="display:flex;flex-wrap:wrap;gap:12px 24px;align-items:flex-start">{"".join(elements)}</div>'


def table(header: Sequence[str], rows: Iterable[Sequence[object]], numbers: int = 0) -> str:
    """A table, whose first `numbers` columns are aligned to the right."""

    def row(tag: str, cells: Sequence[object]) -> str:
        styles = ["text-align:right;white-space:nowrap"] * numbers + ["text-align:left"] * len(cells)
        items = (
            f'<{tag} style="{style}">{escape(str(cell))}</{tag}>' for cell, style in zip(cells, styles, strict=False)
        )
        return f"<tr>{''.join(items)}</tr>"

    body = "".join(row("td", cells) for cells in rows)
    start = '<table class="tex2jax_ignore" style="margin:0;font-size:12px;table-layout:auto;width:fit-content">'
    return f"{start}<thead>{row('th', header)}</thead><tbody>{body}</tbody></table>"


def bullets(title: str, items: Iterable[str]) -> str:
    listed = "".join(f"<li>{escape(item)}</li>" for item in items)
    return f'<div class="tex2jax_ignore"><b>{escape(title)}</b><ul style="margin:2px 0">{listed}</ul></div>'
