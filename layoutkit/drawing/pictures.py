"""Whole pictures: of a layout, a tensor, a comparison's errors and a run of steps."""

from collections.abc import Sequence
from textwrap import wrap
from typing import Any

import numpy as np
from numpy.typing import NDArray

from layoutkit.drawing import charts, page, svg, words
from layoutkit.drawing.panels import INK, Panel, error_panels, layout_panels, tensor_panels
from layoutkit.layout import Layout
from layoutkit.steps import Step
from layoutkit.storage import Storage
from layoutkit.wording import counted

_SVG_WIDTH = 1000  # pixels; in a wider file, the grids go below the words


class Picture:
    """Something that Jupyter shows. Elsewhere it prints as a line of text."""

    def __init__(self, html: str, text: str) -> None:
        self.html, self.text = html, text

    def _repr_html_(self) -> str:
        return self.html

    def __repr__(self) -> str:
        return self.text


def layout_html(layout: Layout) -> str:
    return page.card(
        words.heading(layout),
        page.figures([("the parts of the tag", svg.parts_figure(words.parts(layout)))] if layout.shape else []),
        page.paragraph(f"{words.sentence(layout)} {words.padding(layout)}"),
        _panels(layout_panels(layout)),
        page.code(f"offset = {words.formula(layout)}\n\n# From the values x, in NumPy:\n{words.recipe(layout)}"),
    )


def layout_svg(layout: Layout) -> str:
    """The same as a file of its own, on a white ground."""
    prose = wrap(f"{words.sentence(layout)} {words.padding(layout)}", 68)
    formula = wrap(f"offset = {words.formula(layout)}", 110)
    paragraphs = [(prose, svg.SANS), (formula, svg.MONO), (words.recipe(layout).splitlines(), svg.MONO)]
    sections = [svg.caption(words.heading(layout), 17, font_weight="bold"), svg.parts_figure(words.parts(layout))]
    sections += [
        svg.stack([svg.caption(line, 12, font_family=font) for line in lines], 2) for lines, font in paragraphs
    ]
    content = svg.stack(sections, 18)
    if panels := layout_panels(layout):
        grids = svg.stack([svg.panel_figure(panel) for panel in panels], 20, across=True)
        content = svg.stack([content, grids], 20, across=content.width + grids.width < _SVG_WIDTH)
    width, height = content.width + 48, content.height + 40
    ground = svg.box(0.5, 0.5, width - 1, height - 1, rx=10, fill="#fff", stroke="#d5d9de")
    return svg.Figure(width, height, ground + content.at(24, 20)).element(words.heading(layout), f"color:{INK}") + "\n"


def side_by_side(first: Layout | Storage, second: Layout | Storage) -> Picture:
    """The memory of two layouts, or of two tensors' layouts, for Jupyter. At one shape, an element keeps its colour.

    >>> lk.side_by_side(lk.Layout("nchw", (1, 3, 2, 2)), lk.Layout("nhwc", (1, 3, 2, 2)))
    nchw: offset = 12*n + 4*c + 2*h + w
    nhwc: offset = 12*n + 6*h + 3*w + c
    """
    layouts = [x.placement.layout if isinstance(x, Storage) else x for x in (first, second)]
    for layout in layouts:
        if not isinstance(layout, Layout):
            raise TypeError(f"side_by_side takes layouts, as from lk.Layout(tag, shape), not a {type(layout).__name__}")
    alike = layouts[0].shape == layouts[1].shape
    colours = max(layouts, key=lambda layout: len(layout.blocks)) if alike else None
    memories = [p._replace(title=layout.name) for layout in layouts for p in layout_panels(layout, colours)[1:]]
    shapes = " and ".join(str(layout.shape) for layout in layouts[alike:])
    formulas = "\n".join(f"{layout.name}: offset = {words.formula(layout)}" for layout in layouts)
    title = f"{layouts[0].name} and {layouts[1].name} in memory, shape {shapes}"
    return Picture(page.card(title, _panels(memories), page.code(formulas)), formulas)


def tensor_html(storage: Storage) -> str:
    placement = storage.placement
    dirty = storage.dirty_padding()
    kind = ("constant " if placement.constant else "") + ("tensor in" if placement.dense else "view of")
    title = f"{str(placement.dtype)[:40]} {kind} {words.heading(placement.layout)}"
    warning = f"Padding should be zero, but it holds other values in {counted(len(dirty), 'slot')}."
    return page.card(title, page.paragraph(warning) if len(dirty) else "", _panels(tensor_panels(storage, dirty)))


def error_map_html(
    layout: Layout, wrong: NDArray[np.bool_], worst: tuple[int, ...] | None = None, dirty: NDArray[Any] | None = None
) -> str:
    """Where the `wrong` elements are, and the `dirty` offsets of the padding. What the map elides, bars sum up."""
    panels = error_panels(layout, wrong, worst, np.zeros(0, int) if dirty is None else dirty)
    bars = []
    if wrong.any() and len(panels[0].cells) < layout.size:
        names = layout.format.axis_names
        axes = [axis for axis, size in enumerate(layout.shape) if size > 1]
        bars = [(f"errors along {names[axis]}", charts.error_bars(wrong, axis, names[axis])) for axis in axes]
    return _panels(panels) + (page.figures(bars) if bars else "")


def timeline_html(steps: Sequence[Step]) -> str:
    return page.figures([("a timeline of the steps", charts.timeline_figure(steps))])


def _panels(panels: Sequence[Panel]) -> str:
    return page.figures((panel.title, svg.panel_figure(panel)) for panel in panels)
