"""Concat and its gradient: a move to or from each part of the whole, all in one launch."""

from collections.abc import Iterator
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from layoutkit.kernels.movement.cursor import Transfer
from layoutkit.kernels.movement.program import Input, Program
from layoutkit.kernels.movement.regions import Region
from layoutkit.kernels.movement.reorder import arithmetic
from layoutkit.plan import Plan, Request
from layoutkit.problems import Concat, ConcatBackward


def plan_concat(request: Request[Concat]) -> Plan:
    (y, add, _), count = request.target, len(request.inputs)
    whole, (program, adding) = Region.written(y), _program(y.size, y.dtype, request.threads, add)
    for i, first, last in _parts(request.problem):
        x = Input(i, Region.read(request.input(i)))
        program.move(count, whole.part(request.problem.axis, first, last), [x], adding, add)
    return Plan(program.launcher(count + 1), request.inputs, (y,), "blocks", adds=[0] if add else [])


def plan_concat_backward(request: Request[ConcatBackward]) -> Plan:
    dy, forward, count = request.input(0), request.problem.forward, len(request.targets)
    dxs = tuple(target and target.placement for target in request.targets)
    adds = {i for i, target in enumerate(request.targets) if target and target.add}
    program, adding = _program(sum(dx.size for dx in dxs if dx), dy.dtype, request.threads, bool(adds))
    for i, first, last in _parts(forward):
        if dx := dxs[i]:
            part = Input(0, Region.read(dy).part(forward.axis, first, last))
            program.move(1 + count + i, Region.written(dx), [part], adding if i in adds else None, i in adds)
    return Plan(program.launcher(1 + 2 * count), (dy, *[None] * count), dxs, "blocks", adds=adds)


def _program(elements: int, dtype: np.dtype[Any], threads: int, adds: bool) -> tuple[Program, Transfer | None]:
    """A program for this many elements, and the transfer of any moves that add."""
    adding = arithmetic(dtype, dtype) if adds else None
    return Program(2 * elements * dtype.itemsize, threads, np.ones(1, adding and adding.work)), adding


def _parts(problem: Concat) -> Iterator[tuple[int, int, int]]:
    """The number of each input that has elements, and its range of the axis."""
    ends = accumulate((shape[problem.axis] for shape in problem.shapes), initial=0)
    return ((i, first, last) for i, (first, last) in enumerate(pairwise(ends)) if first < last)
