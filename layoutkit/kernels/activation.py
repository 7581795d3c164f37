"""Activation, forward and backward. Operands of one dense layout are flat arrays, whatever the layout is."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, NamedTuple

from layoutkit.kernels import host
from layoutkit.kernels.launch import Share, launcher
from layoutkit.kernels.nonlinear import activate, activation_gradient
from layoutkit.kernels.operands import PREFETCH_BYTES, ceil_div, deliver, finished, storing, writing
from layoutkit.kernels.simd import Pointer, at_most, load_rows, prefetch, unrolled
from layoutkit.kernels.simd.loops import loop
from layoutkit.placement import Placement
from layoutkit.plan import Plan, Request
from layoutkit.problems import Activation, ActivationBackward, Problem

_JOB = 1024  # elements
_ROWS = 4  # vectors in flight, to hide the latency of a polynomial
_PIECEWISE_LINEAR = ("relu", "relu6", "leaky_relu")


class Flat(NamedTuple):
    size: int
    slope: float
    writing: int


@unrolled
def _map(kind: str, share: Any, g: Any, dy: Pointer | None, x: Pointer, result: Pointer) -> None:
    def step(at: Any, rows: int, count: Any) -> None:
        values = load_rows(x + at, x.lanes, rows, None, count)
        if dy is None:
            values = activate(kind, values, g.slope)
        else:
            values = activation_gradient(kind, load_rows(dy + at, x.lanes, rows, None, count), values, g.slope)
        deliver(result + at, x.lanes, values, count, mode)

    start, stop = share.first * _JOB, at_most(share.last * _JOB, g.size)
    end_of_tiles = stop & -(_ROWS * x.lanes)
    ahead, line = (nbytes * 8 // x.dtype.bitwidth for nbytes in (PREFETCH_BYTES, host.LINE_BYTES))
    with storing(g.writing, result, x, dy) as mode:
        for at in loop(start, end_of_tiles, _ROWS * x.lanes):
            for source in filter(None, (x, dy)):
                for offset in range(ahead, ahead + _ROWS * x.lanes, line):
                    prefetch(source + at + offset, 2)
            step(at, _ROWS, None)
        for at in loop(end_of_tiles, stop, x.lanes):
            step(at, 1, stop - at)


@cache
def _forward(kind: str) -> Callable[..., None]:
    def activation(share: Share, g: Flat, x: Pointer, y: Pointer) -> None:
        _map(kind, share, g, None, x, y)

    return activation


@cache
def _backward(kind: str) -> Callable[..., None]:
    def activation_backward(share: Share, g: Flat, dy: Pointer, x: Pointer, dx: Pointer) -> None:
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
    operands = [*given, request.target.placement]
    candidates = [operand.compact() for operand in reversed(operands)]
    common = max(candidates, key=lambda candidate: sum(map(candidate.matches, operands)))
    *inputs, result = [operand if operand.matches(common) else common for operand in operands]
    size = common.layout.size
    run = launcher(
        kernel,
        Flat(size, problem.slope, writing(request, result, aligned=True)),
        [problem.dtype] * len(operands),
        jobs=ceil_div(size, _JOB),
        cycles=size * problem.dtype.itemsize * (0.08 if problem.kind in _PIECEWISE_LINEAR else 0.25),
        threads=request.threads,
    )
    return finished(Plan(run, tuple(inputs), (result,), "flat", in_place=range(len(inputs))), request)
