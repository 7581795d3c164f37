"""A layout in words: what each part of its tag means, its offset formula, and the NumPy that produces it."""

from math import prod
from typing import NamedTuple

from layoutkit.layout import Digit, Layout
from layoutkit.wording import counted

_NOUNS = {
    "n": "batch item",
    "c": "channel",
    "d": "slice",
    "h": "row",
    "w": "column",
    "g": "group",
    "o": "output channel",
    "i": "input channel",
    "t": "time step",
}
_RECURRENT_NOUNS = _NOUNS | {"l": "layer", "d": "direction", "g": "gate"}


class Part(NamedTuple):
    """One part of a tag, which is one dimension of memory."""

    text: str  # 8c
    meaning: str  # 8 channels
    term: str  # c % 8
    stride: int
    blocked: bool  # its axis is cut into blocks


def heading(layout: Layout) -> str:
    letters = "" if layout.tag == layout.name else f" ({layout.tag})"
    return f"{layout.name or 'scalar'}{letters}, shape {layout.shape}"


def parts(layout: Layout) -> list[Part]:
    """The parts of the tag, outermost first."""
    found = []
    for position, digit in enumerate(layout.digits):
        letter, noun = layout.format.axis_names[digit.axis], _noun(layout, digit.axis)
        outer, blocked = position < len(layout.shape), layout.format.block_size(digit.axis) > 1
        text = (letter.upper() if blocked else letter) if outer else f"{digit.size}{letter}"
        meaning = counted(digit.size, noun)
        if digit.weight > 1:
            meaning = f"{counted(digit.size, 'block' if outer else 'run')} of {counted(digit.weight, noun)}"
        found.append(Part(text, meaning, _term(letter, digit, outer), digit.stride, blocked))
    return found


def sentence(layout: Layout) -> str:
    """The order of memory, from the inside out."""
    steps = [part.meaning for part, digit in zip(parts(layout), layout.digits, strict=True) if digit.size != 1]
    if not layout.size or not steps:
        return f"There is {'only one element' if layout.size else 'no element'} to store."
    innermost, *outer = reversed(steps)
    outwards = f" From there outwards, memory steps through {', then '.join(outer)}." if outer else ""
    return f"{innermost} lie side by side.{outwards}"


def formula(layout: Layout) -> str:
    """The offset as a Python expression in the names of the axes."""
    terms = []
    for part in parts(layout):
        factor = f"({part.term})" if " " in part.term else part.term
        terms.append(part.term if part.stride == 1 else f"{part.stride}*{factor}")
    return " + ".join(terms) or "0"


def padding(layout: Layout) -> str:
    """How much of the memory holds no element, and why."""
    unused = layout.size - prod(layout.shape)
    if not unused:
        return "There is no padding."
    sizes = zip(layout.format.axis_names, layout.shape, layout.padded_shape, strict=True)
    causes = ", ".join(f"{name} from {size} to {padded}" for name, size, padded in sizes if size != padded)
    return f"Padding takes {unused:,} of {layout.size:,} slots ({unused / layout.size:.1%}): it rounds up {causes}."


def recipe(layout: Layout) -> str:
    """NumPy statements that turn `x`, the values in logical order, into the `buffer`."""
    lines = []
    if layout.is_padded:
        widths = [(0, padded - size) for size, padded in zip(layout.shape, layout.padded_shape, strict=True)]
        lines.append(f"x = np.pad(x, {widths})")
    digits = layout.digits
    logical = sorted(range(len(digits)), key=lambda position: digits[position].axis)
    if layout.blocks:
        lines.append(f"x = x.reshape{tuple(digits[position].size for position in logical)}")
    order = tuple(map(logical.index, range(len(digits))))
    transpose = "" if logical == sorted(logical) else f".transpose{order}"
    return "\n".join([*lines, f"buffer = x{transpose}.ravel()"])


def _noun(layout: Layout, axis: int) -> str:
    names = layout.format.axis_names
    if "a" in names:
        return f"{names[axis]}-step"
    return (_RECURRENT_NOUNS if "l" in names else _NOUNS)[names[axis]]


def _term(letter: str, digit: Digit, outer: bool) -> str:
    return letter + (f" // {digit.weight}" if digit.weight > 1 else "") + ("" if outer else f" % {digit.size}")
