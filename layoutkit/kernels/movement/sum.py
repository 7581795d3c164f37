"""Sum: one pass over y. Inputs that are placed like y meet in registers, and the others in the cache."""

from operator import itemgetter

import numpy as np

from layoutkit.kernels.movement.cursor import Transfer
from layoutkit.kernels.movement.program import Input, Program
from layoutkit.kernels.movement.regions import Region
from layoutkit.plan import Plan, Request
from layoutkit.problems import Sum

_MOST_TERMS = 16  # read side by side; a processor follows only so many streams at once


def plan_sum(request: Request[Sum]) -> Plan:
    (y, add, _), count = request.target, len(request.inputs)
    xs = [request.input(i) for i in range(count)]
    alike = [i for i in range(count) if xs[i].axes == y.axes]
    others = [i for i in range(count) if xs[i].axes != y.axes]
    order = alike + others

    groups = [(slot, min(_MOST_TERMS, len(alike) - slot)) for slot in range(0, len(alike), _MOST_TERMS)]
    groups += [(slot, 1) for slot in range(len(alike), count)]
    inputs = [Input(slot, Region.read(xs[order[slot]]), terms=terms, scale=slot) for slot, terms in groups]
    scales = np.array([request.problem.scales[i] for i in order], y.dtype)
    program = Program((count + 1) * y.size * y.dtype.itemsize, request.threads, scales)
    program.move(count, Region.written(y), inputs, Transfer(y.dtype.name, y.dtype.name, y.dtype.name), add)
    run = launch = program.launcher(count + 1)
    if order != sorted(order):
        in_order = itemgetter(*order, count)

        def run(*addresses: int) -> None:
            launch(*in_order(addresses))

    # Only the first group is read before anything is written.
    return Plan(run, request.inputs, (y,), "blocks", adds=[0] if add else [], in_place=alike[:_MOST_TERMS])
