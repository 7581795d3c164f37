"""Activation, forward and backward. Operands of one dense layout are one long row, and views are many short ones."""

from collections.abc import Callable, Sequence
from functools import cache
from itertools import islice, product
from typing import Any, NamedTuple

from layoutkit.kernels import host
from layoutkit.kernels.launch import Share, launcher
from layoutkit.kernels.movement.loops import Box, Loop, boxes_along, combined
from layoutkit.kernels.nonlinear import activate, activation_gradient
from layoutkit.kernels.operands import STREAM, ceil_div, deliver, finished, storing, writing
from layoutkit.kernels.simd import Pointer, Tile, at_most, load_rows, prefetch, unrolled, when
from layoutkit.kernels.simd.loops import divide, loop, segments
from layoutkit.placement import Placement
from layoutkit.plan import Plan, Request
from layoutkit.problems import Activation, ActivationBackward, Problem

_JOB = 1024  # elements
_VECTORS = host.REGISTERS // 4  # in flight, to hide the latency of a polynomial
_LEAD = 48  # cache lines; so far ahead, an input too large for the caches is prefetched
_PIECEWISE_LINEAR = ("relu", "relu6", "leaky_relu")


class Strides(NamedTuple):
    """Of one operand, in elements."""

    row: int
    group: int


class Rows(NamedTuple):
    """Groups of rows of elements that lie side by side."""

    length: int
    jobs: int  # in a row
    group: int  # rows
    result: Strides
    x: Strides
    dy: Strides
    slope: float
    writing: int


@unrolled
def _map(kind: str, share: Any, g: Any, dy: Pointer | None, x: Pointer, result: Pointer) -> None:
    with storing(g.writing, result, x, dy) as mode:
        for index, first, last in segments(share.first, share.last, g.jobs):
            group, row = divide(index, g.group)
            operands = (dy, g.dy), (x, g.x), (result, g.result)
            rows = [operand and operand + group * strides.group + row * strides.row for operand, strides in operands]
            _map_row(kind, g.slope, mode, first * _JOB, at_most(last * _JOB, g.length), *rows)


def _map_row(kind: str, slope: Tile, mode: Tile, start: Tile, stop: Tile, *operands: Any) -> None:
    dy, x, result = operands

    def step(at: Tile, vectors: int, count: Tile | None) -> None:
        values = load_rows(x + at, x.lanes, vectors, None, count)
        if dy is None:
            values = activate(kind, values, slope)
        else:
            values = activation_gradient(kind, load_rows(dy + at, x.lanes, vectors, None, count), values, slope)
        deliver(result + at, x.lanes, values, count, mode)

    end_of_tiles = stop & -(_VECTORS * x.lanes)
    for at in loop(start, end_of_tiles, _VECTORS * x.lanes):
        with when(mode == STREAM):
            for source, offset in product(filter(None, (dy, x)), range(0, _VECTORS * x.lanes, x.line)):
                prefetch(source + at + (_LEAD * x.line + offset), 2)
        step(at, _VECTORS, None)
    for at in loop(end_of_tiles, stop, x.lanes):
        step(at, 1, stop - at)


@cache
def _forward(kind: str) -> Callable[..., None]:
    def activation(share: Share, g: Rows, x: Pointer, y: Pointer) -> None:
        _map(kind, share, g, None, x, y)

    return activation


@cache
def _backward(kind: str) -> Callable[..., None]:
    def activation_backward(share: Share, g: Rows, dy: Pointer, x: Pointer, dx: Pointer) -> None:
        _map(kind, share, g, dy, x, dx)

    return activation_backward


def plan_activation(request: Request[Activation]) -> Plan:
    return _plan(request, request.problem, _forward(request.problem.kind), [request.input(0)])


def plan_activation_backward(request: Request[ActivationBackward]) -> Plan:
    forward = request.problem.forward
    return _plan(request, forward, _backward(forward.kind), [request.input(0), request.input(1)])


def _plan(
    request: Request[Problem], problem: Activation, kernel: Callable[..., None], given: Sequence[Placement]
) -> Plan:
    """`given` is dy if there is one, and then x."""
    operands = [request.target.placement, *reversed(given)]
    loops = _loops(operands)
    if loops is None:
        candidates = [operand.compact() for operand in operands]
        common = max(candidates, key=lambda candidate: sum(map(candidate.matches, operands)))
        operands = [operand if operand.matches(common) else common for operand in operands]
        loops = [Loop(common.layout.size, (1,) * len(operands))]
    elements, rows, groups = [*loops, *[Loop(1, (0,) * len(operands))] * 2][:3]
    result, x, dy = (Strides(rows.strides[i], groups.strides[i]) for i in (0, 1, -1))
    jobs, mode = ceil_div(elements.extent, _JOB), writing(request, operands[0], aligned=len(loops) == 1)
    run = launcher(
        kernel,
        Rows(elements.extent, jobs, rows.extent, result, x, dy, problem.slope, mode),
        [problem.dtype] * len(operands),
        jobs=groups.extent * rows.extent * jobs,
        cycles=operands[0].size * problem.dtype.itemsize * (0.08 if problem.kind in _PIECEWISE_LINEAR else 0.25),
        threads=request.threads,
    )
    return finished(Plan(run, tuple(operands[:0:-1]), (operands[0],), "rows", in_place=range(len(given))), request)


def _loops(operands: Sequence[Placement]) -> Sequence[Loop] | None:
    """Up to three loops over views as they are, if the innermost is a row of half a vector or more in all of them."""
    if all(operand.dense for operand in operands):
        return None
    boxes: list[Box] = []
    for axes in zip(*[operand.axes for operand in operands], strict=True):
        boxes += islice(boxes_along(axes, 0, axes[0].extent), 2)
    offsets, loops = combined(boxes, len(operands))
    if len(boxes) > len(operands[0].axes) or any(offsets) or not 1 <= len(loops) <= 3:
        return None
    return loops if set(loops[0].strides) == {1} and 2 * loops[0].extent >= host.lanes_of(operands[0].dtype) else None
