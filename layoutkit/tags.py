"""The grammar of format tags: `aBcd8b`, `nChw8c`, `aBx8b` and `NCHW8c` all name one format."""

import re
import reprlib
from math import prod
from typing import NamedTuple

from layoutkit.errors import LayoutError

MAX_RANK = 12  # oneDNN's limits, so that it can describe every layout
MAX_BLOCKS = 12
LETTERS = "abcdefghijkl"
ALPHABETS = ("ncdhw", "goidhw", "tnc", "ldnc", "ldigo")

_PREFIX = re.compile(r"(?:\w+(?:::|\.(?=\D)))*(?:dnnl_|mkldnn_)?")  # as pasted from C, C++ or Python source
_WRAPPING = "\ufeff'\"`‘’“”"  # a byte-order mark, and quotes
_TAG = re.compile(r"([A-Za-z]*)((?:[0-9]{1,9}[A-Za-z])*)")
_BLOCK = re.compile(r"([0-9]+)([a-z])")
_DTYPE = re.compile(r"(b?float|u?int)[0-9]+")
_LONGEST_TAG = 200
_EXAMPLES = "such as 'nchw', 'nChw8c', 'OIhw8i8o', 'aBcd16b' or 'aBx8b'"


class Format(NamedTuple):
    """A tag's meaning, apart from any shape. `nChw8c` is `Format((0, 1, 2, 3), ((1, 8),), "nchw")`."""

    order: tuple[int, ...]  # the logical axes, outermost first
    blocks: tuple[tuple[int, int], ...]  # (axis, size) of each inner block, outermost first
    axis_names: str  # one letter for each logical axis

    def block_size(self, axis: int) -> int:
        """How many indices of this axis lie within its inner blocks."""
        return prod(size for blocked, size in self.blocks if blocked == axis)

    def spell(self, axis_names: str) -> str:
        """The tag in these letters, with a capital for each blocked axis."""
        blocked = {axis for axis, _ in self.blocks}
        outer = (axis_names[axis].upper() if axis in blocked else axis_names[axis] for axis in self.order)
        return "".join(outer) + "".join(f"{size}{axis_names[axis]}" for axis, size in self.blocks)


def parse(tag: str, rank: int | None = None) -> Format:
    """The format that a tag names. Only a rank-free tag needs the `rank`; any other must agree with it."""
    outer, blocks = _split(tag)
    letters = outer.lower()
    if letters == "x":
        letters, blocks = "a", [("a" if letter == "x" else letter, size) for letter, size in blocks]
    elif "x" in letters:
        letters = _expand_rank_free(tag, letters, rank)
        dropped = set(outer.lower()) - {"x", *letters}
        blocks = [(letter, size) for letter, size in blocks if letter not in dropped]
    names = _logical_order(tag, letters)
    if rank is not None and len(names) != rank:
        raise LayoutError(
            f"tag {tag!r} has {len(names)} axes but the shape has {rank}; "
            "the rank-free tags 'abx', 'axb' and 'aBx8b' fit any rank"
        )
    for letter, size in blocks:
        if letter not in names:
            raise LayoutError(f"tag {tag!r} has a block {size}{letter}, but its axes are {', '.join(names)}")
    order = tuple(map(names.index, letters))
    numbered = tuple((names.index(letter), size) for letter, size in blocks if size > 1)
    return format_of(order, numbered) if "a" in names else Format(order, numbered, names)


def count_blocks(tag: str) -> int:
    """How many inner blocks a tag names, which can be known before its rank."""
    return len(_split(tag)[1])


def format_of(order: tuple[int, ...], blocks: tuple[tuple[int, int], ...] = ()) -> Format:
    """The format with its likeliest axis names."""
    return Format(order, blocks, _familiar_names(order, blocks))


def _familiar_names(order: tuple[int, ...], blocks: tuple[tuple[int, int], ...]) -> str:
    """Those of activations, or else those of weights."""
    rank, blocked = len(order), {axis for axis, _ in blocks}
    if not 2 <= rank <= 6:
        return LETTERS[:rank]
    if rank == 6 or (rank >= 4 and 2 in blocked):
        return spatial_names("goi", rank)
    return spatial_names("nc" if order[0] == 0 and 0 not in blocked else "oi", rank)


def spatial_names(leading: str, rank: int) -> str:
    """These axis names, and then as many spatial ones as the rank needs."""
    return leading + "dhw"[len(leading) + 3 - rank :]


def _split(tag: str) -> tuple[str, list[tuple[str, int]]]:
    """The outer letters, and each block as (letter, size)."""
    if not isinstance(tag, str):
        raise LayoutError(f"a tag is a string {_EXAMPLES}, not {reprlib.repr(tag)}")
    if len(tag) > _LONGEST_TAG:
        raise LayoutError(f"tag {reprlib.repr(tag)} has {len(tag)} characters; the limit is {_LONGEST_TAG}")
    bare = _PREFIX.sub("", tag.strip().strip(_WRAPPING), count=1)
    if bare.lower() in ("any", "undef"):
        raise LayoutError(f"{tag!r} leaves the layout open; here a definite tag is needed, {_EXAMPLES}")
    if _DTYPE.fullmatch(bare):
        raise LayoutError(f"{tag!r} is a dtype, so pass it as dtype=; here a tag is needed, {_EXAMPLES}")
    match = _TAG.fullmatch(bare)
    if match is None:
        raise LayoutError(f"cannot read tag {tag!r}: write axis letters, then blocks as size and letter, {_EXAMPLES}")
    outer = match[1]
    blocks = [(letter, int(size)) for size, letter in _BLOCK.findall(match[2].lower())]
    if len(blocks) > MAX_BLOCKS:
        raise LayoutError(f"tag {tag!r} has {len(blocks)} blocks; the limit is {MAX_BLOCKS}")
    if any(size == 0 for _, size in blocks):
        raise LayoutError(f"tag {tag!r} has a block of size 0; sizes start at 1")
    for letter in outer:
        if outer.lower().count(letter.lower()) > 1:
            raise LayoutError(f"tag {tag!r} names axis {letter.lower()!r} twice; blocks need a size, as in 'nChw8c'")
        if letter.isupper() and not outer.isupper() and letter.lower() not in dict(blocks):
            without = bare.replace(letter, letter.lower())
            raise LayoutError(
                f"tag {tag!r} has a capital {letter!r} but no block for it; "
                f"write {without!r}, or {bare + '8' + letter.lower()!r}"
            )
    return outer, blocks


def _expand_rank_free(tag: str, letters: str, rank: int | None) -> str:
    """Replace `x` by the axes that no letter names, and drop the letters past the rank, as benchdnn does."""
    named = len(letters) - 1
    if set(letters) != {"x", *LETTERS[:named]}:
        raise LayoutError(f"in tag {tag!r}, 'x' goes with the letters a, b, c..., as in 'abx', 'axb' or 'aBx8b'")
    if rank is None:
        raise LayoutError(f"tag {tag!r} fits any rank, so it needs a shape")
    return "".join(letter for letter in letters.replace("x", LETTERS[named:]) if letter in LETTERS[:rank])


def _logical_order(tag: str, letters: str) -> str:
    """The tag's letters in the order of their alphabet."""
    for alphabet in (LETTERS[: len(letters)], *ALPHABETS):
        if set(letters) <= set(alphabet):
            return "".join(letter for letter in alphabet if letter in letters)
    raise LayoutError(
        f"the axes of tag {tag!r} come from no one alphabet; use the first letters of {LETTERS!r} with no gap, "
        f"or letters of one of {', '.join(map(repr, ALPHABETS))}"
    )
