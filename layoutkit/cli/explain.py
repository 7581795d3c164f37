"""`layoutkit explain TAG [SHAPE]`."""

import re
import reprlib
from argparse import ArgumentParser, Namespace
from pathlib import Path

from rich.console import Console

from layoutkit import tags
from layoutkit.drawing import layout_svg
from layoutkit.drawing.terminal import layout_text
from layoutkit.layout import Layout, Shape

_BRACKETED = re.compile(r"[\w.= ]*[(\[{]+(.*?)[,\s]*[)\]}]+")  # (1, 2), [1, 2], {1, 2} or torch.Size([1, 2])
_SEPARATOR = re.compile(r"\s*[,xX×*]\s*|\s+")


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("tag", metavar="TAG", help="such as nChw8c, OIhw4i16o4i, aBcd16b or NCHW16c")
    parser.add_argument(
        "shape",
        metavar="SHAPE",
        nargs="*",
        default=[],
        help="in logical order, such as 1x20x5x5 (default: a small example)",
    )
    parser.add_argument("--svg", metavar="FILE", type=Path, help="also save the picture")


def run(arguments: Namespace) -> int:
    shape = read_shape(" ".join(arguments.shape)) if arguments.shape else example_shape(arguments.tag)
    layout = Layout(arguments.tag, shape)
    if arguments.svg:
        arguments.svg.write_text(layout_svg(layout), encoding="utf-8")
    console = Console()
    for number, section in enumerate(layout_text(layout)):
        if number:
            console.line()
        console.print(section, soft_wrap=bool(section.no_wrap))
    return 0


def read_shape(text: str) -> Shape:
    bare = text.strip().strip("'\"")
    bracketed = _BRACKETED.fullmatch(bare)
    sizes = _SEPARATOR.split((bracketed[1] if bracketed else bare).strip())
    # A leading zero is the mark of a thousands separator, as in 1,024x8, which must not become three axes.
    if not all(re.fullmatch("0|[1-9][0-9]{0,17}", size) for size in sizes):
        raise ValueError(f"cannot read shape {reprlib.repr(text)}: write whole numbers, as in 1x20x5x5 or 1,20,5,5")
    return tuple(map(int, sizes))


def example_shape(tag: str) -> Shape:
    """A shape small enough to draw, at which each blocked axis ends in a partial block."""
    try:
        format = tags.parse(tag)
    except ValueError:  # a rank-free tag; any other fault comes again
        format = tags.parse(tag, 4)
    rank = len(format.order)
    plain = [1 if format.blocks else 2, 3, *[2] * (rank - 3), 3 if format.blocks else 4][:rank]
    blocks = map(format.block_size, range(rank))
    return tuple(size if block == 1 else block + min(block // 2, 4) for size, block in zip(plain, blocks, strict=True))
