"""Concat and its gradient: a move to or from each part of the whole, all in one launch."""

from collections.abc import Iterator
from itertools import accumulate, pairwise

import numpy as np

from layoutkit.kernels.movement.program import Input, Program
from layoutkit.kernels.movement.regions import Region
from layoutkit.kernels.movement.reorder import arithmetic
from layoutkit.plan import Plan, Request
from layoutkit.problems import Concat, ConcatBackward


def plan_concat(request: Request[Concat]) -> Plan:
    (y, add, _), count = request.target, len(request.inputs)
    whole, transfer = Region.written(y), arithmetic(y.dtype, y.dtype) if add else None
    program = Program(2 * y.size * y.dtype.itemsize, np.ones(1, transfer and transfer.work))
    for slot, first, last in _parts(request.problem):
        offset, part = whole.part(request.problem.axis, first, last)
        program.move(count, part, [Input(slot, Region.read(request.input(slot)))], transfer, add, offset)
    return Plan(program.launcher(count + 1, request.threads), request.inputs, (y,), "blocks", adds=[0] if add else [])


def plan_concat_backward(request: Request[ConcatBackward]) -> Plan:
    dy, targets, count = request.input(0), request.targets, len(request.targets)
    adds = {i for i, target in enumerate(targets) if target and target.add}
    whole, transfer = Region.read(dy), arithmetic(dy.dtype, dy.dtype) if adds else None
    size = sum(target.placement.size for target in targets if target)
    program = Program(2 * size * dy.dtype.itemsize, np.ones(1, transfer and transfer.work))
    for i, first, last in _parts(request.problem.forward):
        if target := targets[i]:
            offset, part = whole.part(request.problem.forward.axis, first, last)
            dx, inputs = Region.written(target.placement), [Input(0, part, offset)]
            program.move(1 + count + i, dx, inputs, transfer if target.add else None, target.add)
    results = tuple(target and target.placement for target in targets)
    return Plan(program.launcher(1 + 2 * count, request.threads), (dy, *[None] * count), results, "blocks", adds=adds)


def _parts(problem: Concat) -> Iterator[tuple[int, int, int]]:
    """The number of each input that has elements, and its range of the axis."""
    ends = accumulate((shape[problem.axis] for shape in problem.shapes), initial=0)
    return ((i, first, last) for i, (first, last) in enumerate(pairwise(ends)) if first < last)
