"""Exchanging the rows and the lanes of a tile, with the shuffles that processors do in one step."""

from functools import reduce

from layoutkit.kernels.simd.bridge import unrolled
from layoutkit.kernels.simd.shuffles import join, shuffle, stack
from layoutkit.kernels.simd.values import Tile

_GROUP_BITS = 128  # on x86, the cheapest shuffles keep to groups of this width


@unrolled
def transpose(tile: Tile) -> Tile:
    """Lane c of row r becomes lane r of row c. Both sizes are powers of two, with no fewer rows than lanes."""
    side = tile.lanes
    while tile.rows > side:  # squares are laid side by side, which loads do for free, and turned all at once
        squares = [tile[first : first + side] for first in range(0, tile.rows, side)]
        tile = stack(*map(join, squares[::2], squares[1::2]))
    group = min(side, _GROUP_BITS // tile.bits)
    rows = [row for first in range(0, side, group) for row in _riffle(list(tile[first : first + group]), group)]
    while group < side:
        for first in range(side):
            if not first & group:
                rows[first], rows[first + group] = _trade(rows[first], rows[first + group], group)
        group *= 2
    return stack(*rows)


def _riffle(rows: list[Tile], group: int) -> list[Tile]:
    """Interleave a power of two of rows, each group of lanes by itself: one perfect shuffle for each factor of two."""
    lanes, half = rows[0].lanes, len(rows) // 2
    low = [lane - lane % group + lane % group // 2 + lane % 2 * lanes for lane in range(lanes)]
    high = [pick + group // 2 for pick in low]
    for _ in range(half.bit_length()):
        pairs = zip(rows[:half], rows[half:], strict=True)
        rows = [shuffle(upper, lower, picks) for upper, lower in pairs for picks in (low, high)]
    return rows


def _trade(upper: Tile, lower: Tile, group: int) -> tuple[Tile, Tile]:
    """Swap the odd groups of lanes of one row with the even groups of the other."""
    picks = [lane + upper.lanes - group if lane & group else lane for lane in range(upper.lanes)]
    return shuffle(upper, lower, picks), shuffle(upper, lower, [pick + group for pick in picks])


@unrolled
def interleave(tile: Tile) -> Tile:
    """A tile of the same size that reads, row after row, as this one does column after column."""
    rows, lanes = tile.rows, tile.lanes
    if rows == lanes:
        return transpose(tile)
    if rows.bit_count() == 1:
        return stack(*_riffle(list(tile), lanes))
    return _permute(tile, [index % rows * lanes + index // rows for index in range(rows * lanes)])


@unrolled
def deinterleave(tile: Tile) -> Tile:
    """The reverse of `interleave`."""
    rows, lanes = tile.rows, tile.lanes
    if rows.bit_count() == 1:
        for _ in range(rows.bit_length() - 1):
            tile = stack(*[shuffle(tile[::2], tile[1::2], range(first, 2 * lanes, 2)) for first in (0, 1)])
        return tile
    return _permute(tile, [index % lanes * rows + index // lanes for index in range(rows * lanes)])


def _permute(tile: Tile, picks: list[int]) -> Tile:
    """The elements at these row-major positions. Each new row takes its share from one old row after another."""
    lanes = tile.lanes

    def gather(wanted: list[int]) -> Tile:
        def take(partial: Tile, row: int) -> Tile:
            own = [lanes + pick % lanes if pick // lanes == row else lane for lane, pick in enumerate(wanted)]
            return shuffle(partial, tile[row], own)

        return reduce(take, range(tile.rows), tile[0])

    return stack(*[gather(picks[first : first + lanes]) for first in range(0, len(picks), lanes)])
