"""The kernel of all four passes.

Each channel is measured from an origin near its values: its given mean, or else its first element. Long sums are in
float64, and the origin is subtracted before anything is squared or scaled, so a large mean costs no accuracy. The
pixels are cut into parts that depend only on the shape, and the parts' sums are added in order, so the number of
threads does not change the bits.
"""

from collections.abc import Callable, Iterator
from functools import cache
from math import inf
from typing import Any, NamedTuple

from layoutkit.kernels.batch_norm.sweep import Column, Strides, Sweep, columns_of
from layoutkit.kernels.launch import Share
from layoutkit.kernels.nonlinear import activate
from layoutkit.kernels.operands import STREAM, deliver, first_lanes, storing
from layoutkit.kernels.simd import (
    Pointer,
    Tile,
    address,
    at_least,
    at_most,
    convert,
    either,
    fetched,
    fma,
    load,
    load_rows,
    local,
    prefetch,
    splat,
    sqrt,
    stack,
    store,
    store_rows,
    unrolled,
    when,
    where,
)
from layoutkit.kernels.simd.loops import Variable, loop, segments

BAND_BYTES = 4096  # of one value for each channel of a band; a few such tables go on the stack
_SUMMED = 64  # vectors that are summed before a move to float64
_SUMMED_APART = 16  # if they lie far apart, since the prefetcher follows only so many streams
_LEAD = 48  # vectors; so far ahead, an input too large for the caches is prefetched
_STINT = 4  # pixels to write before the run's next vector of channels; more could overfill a set of the cache
LEDGER_ROWS = 5  # a part's sums of up to four terms, and then the origins


class Geometry(NamedTuple):
    sweep: Sweep
    x: Strides
    dy: Strides
    result: Strides
    channels: int
    band: int  # channels; a whole number of runs
    population: int  # the values in a channel
    part: int  # pixels
    parts: int
    parts_per_job: int  # a job is one part of one band, or all parts of a band, or all bands of a part
    bands_per_job: int
    pitch: int  # from one row of the ledger to the next
    measure: int  # whether this launch fills the ledger
    apply: int  # whether it writes the results
    eps: float
    slope: float
    writing: int
    in_order: int  # whether runs of several vectors are written pixel by pixel


class Operands(NamedTuple):
    """`None` is for what a pass never has. What a call leaves out is a null pointer."""

    x: Pointer
    gamma: Pointer
    result: Pointer
    beta: Any = None
    dy: Any = None
    mean: Any = None  # given
    var: Any = None
    ledger: Any = None  # float64 (part, row, channel)
    summaries: Any = ()  # the mean and the variance, or dgamma and dbeta


class Band(NamedTuple):
    first: Tile
    channels: Tile


class Factors(NamedTuple):
    """For each channel. y = (x - centre) * gain + offset, and dx is that plus (dy - dy_centre) * dy_gain."""

    centre: Any
    gain: Any
    offset: Any
    dy_gain: Any
    dy_centre: Any = None


def _normalize(activation: str | None, share: Any, g: Any, p: Operands) -> None:
    entries = BAND_BYTES * 8 // p.x.dtype.bitwidth + p.x.line
    tables = Factors(*[local(p.x, entries) for _ in Factors._fields])
    for band, first, last in _bands(share, g):
        if p.ledger is not None:
            with when(g.measure):
                _find_origins(g, p, band, tables.centre)
                for part in loop(first, last):
                    _measure(g, p, band, part, tables.centre)
        with when(g.apply):
            for at in loop(0, band.channels, p.x.line):
                factors, summaries = _solve(g, p, band.first + at, band.channels - at)
                for table, factor in zip(tables, factors, strict=True):
                    if factor is not None:
                        store(table + at, convert(factor, table))
                for result, summary in zip(p.summaries, summaries, strict=True):
                    with when((address(result) != 0) & (first == 0)):
                        store(result + band.first + at, convert(summary, result), band.channels - at)
            with when(address(p.result)), storing(g.writing, p.result, p.x, p.dy) as mode:
                _apply(activation, g, p, band, (first * g.part, at_most(last * g.part, g.population)), tables, mode)


def _bands(share: Any, g: Any) -> Iterator[tuple[Band, Tile, Tile]]:
    """Each band that the share has some of, with its first and last part."""
    for index, first, last in segments(share.first * g.parts_per_job, share.last * g.parts_per_job, g.parts):
        for number in loop(index * g.bands_per_job, (index + 1) * g.bands_per_job):
            yield Band(number * g.band, at_most(g.channels - number * g.band, g.band)), first, last


def _find_origins(g: Any, p: Operands, band: Band, origins: Pointer) -> None:
    if p.mean is not None:
        for at in loop(0, band.channels, origins.line):
            store(origins + at, load(p.mean + band.first + at, origins.line, band.channels - at))
        return
    zero = convert(0, "int64")
    for column in columns_of(g.sweep, origins.line, *band, zero, zero + 1, 1):
        values = column.read(p.x, g.x, zero, column.channels)
        store(origins + column.channel, _finite(values))


def _term_count(p: Operands) -> int:
    return 2 * (p.mean is None) + 2 * (p.dy is not None)


def _measure(g: Any, p: Operands, band: Band, part: Tile, origins: Pointer) -> None:
    lanes, ledger = p.x.line, p.ledger + part * LEDGER_ROWS * g.pitch + band.first
    zeros = splat(0, ledger, lanes, _term_count(p))
    for at in loop(0, band.channels, lanes):
        store_rows(ledger + at, g.pitch, stack(zeros, convert(load(origins + at, lanes), ledger)), band.channels - at)

    pixels = part * g.part, at_most((part + 1) * g.part, g.population)
    stint = where(g.x.pixel > 4 * lanes, _SUMMED_APART, _SUMMED * g.sweep.fold)
    for column in columns_of(g.sweep, lanes, *band, *pixels, stint):
        for row, total in enumerate(_column_sums(g, p, column, column.spread(origins))):
            column.collect(ledger + row * g.pitch, total)


def _column_sums(g: Any, p: Operands, column: Column, origin: Tile) -> list[Tile]:
    """With d = x - origin, the sums of d and d² unless the statistics are given, and of dy and dy * d if there is a dy.

    A column is short, so it is summed in the operands' dtype, about its rough mean, and then moved to the origin.
    """
    pivot = _rough_mean(g, p, column) if p.mean is None else origin
    running = Variable(splat(0, p.x, column.lanes, _term_count(p)))
    for pixel, count, partial in column.vectors():
        d = first_lanes(column.read(p.x, g.x, pixel, count) - pivot, partial)
        factors = [d] * (p.mean is None) + ([column.read(p.dy, g.dy, pixel, count)] if p.dy else [])
        running.value += stack(*[term for factor in factors for term in (factor, factor * d)])

    sums = list(convert(running.value, p.ledger))
    if p.mean is None:
        shift = convert(pivot, p.ledger) - convert(origin, p.ledger)
        about_pivot, sums[0] = sums[0], fma(column.lengths(p.ledger), shift, sums[0])
        sums[1] += shift * (about_pivot + sums[0])
        if p.dy:
            sums[3] += shift * sums[2]
    return sums


def _rough_mean(g: Any, p: Operands, column: Column) -> Tile:
    """Of each lane, from the column's first quarter. Sums about it stay small, and so do their rounding errors."""
    quarter = at_least((column.stop - column.start) >> 2, 4 * g.sweep.fold) & -g.sweep.fold
    column = column._replace(stop=at_most(column.start + quarter, column.stop))
    first = column.read(p.x, g.x, column.start, column.first_count())
    total = Variable(splat(0, first))
    for pixel, count, partial in column.vectors():
        total.value += first_lanes(column.read(p.x, g.x, pixel, count) - first, partial)
    return _finite(first + total.value / column.lengths(first))


def _finite(values: Tile) -> Tile:
    return where(abs(values) < inf, values, 0)


def _solve(g: Any, p: Operands, channel: Tile, count: Tile) -> tuple[Factors, tuple[Tile, ...]]:
    """The factors and the summaries of one vector of channels."""
    lanes = p.x.line

    def given(vector: Pointer, default: int = 0) -> Tile:
        return either(
            address(vector), lambda: load(vector + channel, lanes, count), lambda: splat(default, vector, lanes)
        )

    if p.ledger is None:
        return Factors(given(p.mean), given(p.gamma, 1) / sqrt(given(p.var) + g.eps), given(p.beta), None), ()

    totals = Variable(splat(0, p.ledger, lanes, _term_count(p)))
    for part in loop(0, where(address(p.ledger) == 0, 0, g.parts)):
        totals.value += load_rows(
            p.ledger + part * LEDGER_ROWS * g.pitch + channel, g.pitch, _term_count(p), lanes, count
        )
    sums, gamma = list(totals.value), convert(given(p.gamma, 1), p.ledger)
    if p.mean is not None:
        inverse_spread = 1 / sqrt(convert(given(p.var), p.ledger) + g.eps)
        return Factors(None, None, None, gamma * inverse_spread), (sums[1] * inverse_spread, sums[0])

    origin, weight = load(p.ledger + len(sums) * g.pitch + channel, lanes, count), 1 / convert(g.population, p.ledger)
    drift = sums[0] * weight
    mean, var = origin + drift, at_least(sums[1] * weight - drift * drift, 0)
    inverse_spread = 1 / sqrt(var + g.eps)
    scale, centre = gamma * inverse_spread, convert(mean, p.x)
    lost = (origin - convert(centre, origin)) + drift  # what rounding the mean took from it
    if p.dy is None:
        return Factors(centre, scale, convert(given(p.beta), scale) - lost * scale, None), (mean, var)
    dbeta, dgamma = sums[2], (sums[3] - drift * sums[2]) * inverse_spread
    gain = -scale * inverse_spread * dgamma * weight
    dy_centre = convert(dbeta * weight, p.x)
    dy_lost = dbeta * weight - convert(dy_centre, dbeta)
    return Factors(centre, gain, -scale * dy_lost - lost * gain, scale, dy_centre), (dgamma, dbeta)


def _apply(
    activation: str | None, g: Any, p: Operands, band: Band, pixels: tuple[Tile, Tile], tables: Factors, mode: Tile
) -> None:
    """A column keeps its factors in registers. Going in order costs a few loads more, but the processor can follow."""
    by_pixels = g.in_order != 0, Sweep(g.sweep.pixels, g.sweep.run, 1), 1
    by_columns = g.in_order == 0, g.sweep, where(g.sweep.run > p.x.line, _STINT, g.sweep.pixels)
    for applies, sweep, stint in by_pixels, by_columns:
        with when(applies):
            for column in columns_of(sweep, p.x.line, *band, *pixels, stint):
                _apply_column(activation, g, p, column, tables, mode)


def _apply_column(activation: str | None, g: Any, p: Operands, column: Column, tables: Factors, mode: Tile) -> None:
    reads_x = p.dy is None or p.mean is None
    centre, gain, offset, dy_gain, dy_centre = map(column.spread, tables)
    lead = where(g.sweep.run > p.x.line, 2 * _STINT, _LEAD * g.sweep.fold)
    for pixel, count in column.unmasked_vectors():
        if reads_x:
            with when(mode == STREAM):
                prefetch(column.locate(p.x, g.x, pixel + lead), 2)
            value = fma(column.read(p.x, g.x, pixel, count) - centre, gain, offset)
        if p.dy is not None:
            dy = column.read(p.dy, g.dy, pixel, count)
            value = fma(dy - dy_centre, dy_gain, value) if reads_x else dy * dy_gain
        deliver(column.locate(p.result, g.result, pixel), 0, activate(activation, value, g.slope), count, mode)


@unrolled
def _run(activation: str | None, share: Any, g: Any, *operands: Any) -> None:
    _normalize(activation, share, fetched(g), Operands(*operands))


P = Pointer


@cache
def inference(activation: str | None) -> Callable[..., None]:
    def batch_norm(share: Share, g: Geometry, x: P, mean: P, var: P, gamma: P, beta: P, y: P) -> None:
        _run(activation, share, g, x, gamma, y, beta, None, mean, var)

    return batch_norm


def backward(
    share: Share, g: Geometry, ledger: P, dy: P, x: P, mean: P, var: P, gamma: P, dx: P, dgamma: P, dbeta: P
) -> None:
    _run(None, share, g, x, gamma, dx, None, dy, mean, var, ledger, (dgamma, dbeta))


def training(share: Share, g: Geometry, ledger: P, x: P, gamma: P, beta: P, y: P, mean: P, var: P) -> None:
    _run(None, share, g, x, gamma, y, beta, None, None, None, ledger, (mean, var))


def training_backward(share: Share, g: Geometry, ledger: P, dy: P, x: P, gamma: P, dx: P, dgamma: P, dbeta: P) -> None:
    _run(None, share, g, x, gamma, dx, None, dy, None, None, ledger, (dgamma, dbeta))
