import re
from ast import literal_eval
from html import unescape
from xml.etree import ElementTree

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import layoutkit as lk
from layoutkit.drawing import error_map_html, layout_svg, timeline_html, words
from layoutkit.steps import Step
from tests.calls import tags
from tests.support import stored

SVG = "{http://www.w3.org/2000/svg}"
LAYOUTS = [
    lk.Layout(None, ()),
    lk.Layout("x", 1009),
    lk.Layout("nchw", (1, 3, 224, 224)),
    lk.Layout("nhwc", (2, 3, 2, 4)),
    lk.Layout("nChw8c", (1, 20, 5, 5)),
    lk.Layout("OIhw4i16o4i", (20, 33, 3, 3)),
    lk.Layout("Goihw16g", (20, 1, 1, 3, 3)),
    lk.Layout("dBcA5a3b2a", (11, 4, 2, 3)),
    lk.Layout("ldigo", (1, 2, 3, 4, 5)),
]
HUGE = [
    lk.Layout("nChw16c", (256, 1000, 224, 224)),
    lk.Layout("OIhw4i16o4i", (2047, 2047, 3, 3)),
    lk.Layout("x", 2**48),
    lk.Layout("aB999999999b", (1000, 7)),
    lk.Layout("abcdefghijkl", (16,) * 12),
    lk.Layout("abcdefghijKL16k16l", (4,) * 10 + (9, 9)),
    lk.Layout("abcdefghijKL16k16l", (2,) * 10 + (304, 304)),
    lk.Layout("ABCDEFGHIJKL" + "".join(f"2{axis}" for axis in "abcdefghijkl"), (4,) * 12),
]


@st.composite
def layouts(draw):
    shape = draw(st.lists(st.integers(1, 19), min_size=1, max_size=4))
    return lk.Layout(draw(tags(len(shape))), shape)


def panels(html):
    """The (hover text, label) of each cell of each figure that has cells, read back from the markup."""
    found = []
    for svg in re.findall("<svg.*?</svg>", html, re.DOTALL):
        groups = ElementTree.fromstring(svg).iterfind(f".//{SVG}g[{SVG}title]")
        found.append([(group.findtext(f"{SVG}title"), group.findtext(f"{SVG}text", "")) for group in groups])
    return [cells for cells in found if cells]


def elements(cells):
    """The (index, offset, label) of the cells that hold an element."""
    matches = [(re.match(r"(\(.*\)) at offset (-?\d+)", hover), label) for hover, label in cells]
    return [(literal_eval(match[1]), int(match[2]), label) for match, label in matches if match]


def check_cells(layout):
    html = layout._repr_html_()
    logical, memory = panels(html)
    assert elements(logical) and elements(memory)
    for index, offset, label in elements(logical):
        assert layout.offset(index) == offset == int(label)
    letters = re.findall(r"each cell gives its ([a-z](?:,[a-z])*)<", html)
    axes = [layout.format.axis_names.index(letter) for letter in "".join(letters).replace(",", "")]
    for index, offset, label in elements(memory):
        assert layout.offset(index) == offset
        assert label == ",".join(str(index[axis]) for axis in axes)
    for hover, _ in logical + memory:
        assert not hover.startswith("padding") or layout.index(int(hover.split()[-1])) is None
    offsets = [int(hover.split()[-1]) for hover, _ in memory]
    assert offsets == sorted(set(offsets))


def check_words(layout):
    values = np.arange(1, 1 + np.prod(layout.shape), dtype="float32").reshape(layout.shape)
    formula, recipe = unescape(re.search("<pre.*?>(.*)</pre>", layout._repr_html_(), re.DOTALL)[1]).split("\n\n")
    names = {"np": np, "x": values, **dict(zip(layout.format.axis_names, np.indices(layout.shape), strict=True))}
    exec(f"{formula}\n{recipe}", names)
    buffer = lk.reorder(values, layout).buffer
    assert names["buffer"].tobytes() == buffer.tobytes()
    assert np.array_equal(buffer[names["offset"]], values)


@pytest.mark.parametrize("layout", LAYOUTS + HUGE, ids=repr)
def test_cells_agree_with_the_layout(layout):
    check_cells(layout)


@pytest.mark.parametrize("layout", LAYOUTS, ids=repr)
def test_the_printed_recipe_and_formula_agree_with_reorder(layout):
    check_words(layout)


@given(layouts())
def test_any_layout_is_drawn_and_described_rightly(layout):
    check_cells(layout)
    if layout.size < 10**6:
        check_words(layout)


def test_a_small_layout_is_drawn_whole():
    for cells in panels(lk.Layout("nChw8c", (1, 20, 2, 3))._repr_html_()):
        assert sorted(int(hover.split()[-1]) for hover, _ in cells) == list(range(144))
        assert len(elements(cells)) == 120


def test_a_two_level_block_is_drawn_whole_in_both_orders():
    for cells in panels(lk.Layout("OIhw4i16o4i", (64, 64, 3, 3))._repr_html_()):
        assert {offset for _, offset, _ in elements(cells)} >= set(range(256))


def test_words():
    layout = lk.Layout("nChw8c", (1, 20, 5, 5))
    assert words.sentence(layout) == (
        "8 channels lie side by side. From there outwards, memory steps through 5 columns, then 5 rows, "
        "then 3 blocks of 8 channels."
    )
    assert words.padding(layout) == "Padding takes 100 of 600 slots (16.7%): it rounds up c from 20 to 24."


@pytest.mark.parametrize("layout", [*HUGE, lk.Layout("nChw8c", (0, 3, 2, 2))], ids=repr)
def test_pictures_are_small_and_self_contained(layout):
    for picture in layout._repr_html_(), layout_svg(layout), lk.side_by_side(layout, layout)._repr_html_():
        assert len(picture.encode()) < 200_000
        assert not re.search("<script|<style|href| id=", picture)
    assert ElementTree.fromstring(layout_svg(layout)).tag == f"{SVG}svg"


def test_side_by_side_gives_an_element_one_colour():
    html = lk.side_by_side(lk.Layout("nchw", (1, 12, 2, 2)), lk.zeros((1, 12, 2, 2), "nChw8c"))._repr_html_()
    colours = re.findall(r'<title>(\(.*?\)) at offset \d+</title><path d="[^"]*" fill="(#\w+)"', html)
    assert len(colours) == 96 and len(set(colours)) == 48
    with pytest.raises(TypeError, match=r"lk\.Layout\(tag, shape\), not a str"):
        lk.side_by_side("nchw", "nhwc")


@pytest.mark.parametrize("tag", ["nchw", "nhwc", "nChw8c", "NChw2n4c"])
@pytest.mark.parametrize("key", [np.s_[...], np.s_[1:, 3:11], np.s_[:, ::-3, 1], np.s_[0, 9, 1, 2]], ids=str)
def test_a_tensor_shows_its_values(tag, key):
    values = np.arange(144, dtype="float32").reshape(2, 12, 2, 3)
    logical, memory = map(elements, panels(stored(values, tag)[key]._repr_html_()))
    assert logical and memory
    for index, _, label in logical + memory:
        assert float(label) == values[key][index]


@pytest.mark.parametrize("shape", [(), (0, 3), (10**6, 10**6)])
@pytest.mark.parametrize("value", [np.float16(0.5), np.complex64(1j), np.True_, np.str_("<b>&")])
def test_any_array_can_be_drawn(shape, value):
    html = lk.tensor(np.broadcast_to(value, shape))._repr_html_()
    assert len(panels(html)) == (0 if 0 in shape else 2) and "<b>" not in html


def test_padding_that_is_not_zero_is_marked_wherever_it_is():
    x = lk.zeros((3, 100, 30, 30), "nChw8c")
    assert "not zero" not in x._repr_html_()
    offset = x.layout.offset((1, 99, 20, 21)) + 4
    x.buffer[offset] = np.nan
    assert "other values in 1 slot" in x._repr_html_()
    for cells in panels(x._repr_html_()):
        assert [cell for cell in cells if "not zero" in cell[0]] == [(f"padding at offset {offset} is not zero", "nan")]


def test_an_error_map_shows_the_worst_element_of_a_large_tensor():
    layout, worst = lk.Layout("nChw8c", (2, 67, 40, 40)), (1, 41, 17, 23)
    wrong = np.zeros(layout.shape, bool)
    wrong[:, 41] = True
    html = error_map_html(layout, wrong, worst)
    for cells in panels(html):
        assert all((label == "×") == wrong[index] for index, _, label in elements(cells))
        assert (f"{worst} at offset {layout.offset(worst)}: the worst", "×") in cells
    assert "c=40 to 41: 3,200 wrong" in html


def test_a_timeline_is_to_scale_with_reorders_in_their_own_lane():
    steps = [Step(name, "numba", "", (), (), "<b>", seconds) for name, seconds in [("conv", 3.0), ("reorder", 1.0)]]
    svg = ElementTree.fromstring(re.search("<svg.*</svg>", timeline_html(steps))[0])
    conv, reorder = (bar.attrib for bar in svg.iterfind(f"{SVG}rect[{SVG}title]"))
    assert float(conv["width"]) == pytest.approx(3 * float(reorder["width"]), rel=0.01)
    assert conv["y"] != reorder["y"] and conv["fill"] != reorder["fill"]
    assert len(timeline_html(steps * 50_000)) < 200_000
