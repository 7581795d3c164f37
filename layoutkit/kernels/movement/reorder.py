"""Reorder: one move between any two placements, which may scale, convert and add on the way."""

from typing import Any

import numpy as np

from layoutkit.kernels.movement.cursor import Transfer
from layoutkit.kernels.movement.program import Input, Program
from layoutkit.kernels.movement.regions import Region
from layoutkit.plan import Plan, Request
from layoutkit.problems import Reorder


def plan_reorder(request: Request[Reorder]) -> Plan:
    x, (y, add, _), scales = request.input(0), request.target, request.problem.scales
    traffic = x.size * x.dtype.itemsize + y.layout.size * y.dtype.itemsize
    if scales or add or x.dtype != y.dtype:
        transfer = arithmetic(x.dtype, y.dtype, scales)
        program = Program(traffic, request.threads, np.array(scales or (1.0,), transfer.work))
    else:
        transfer, program = None, Program(traffic, request.threads)
    program.move(1, Region.written(y), [Input(0, Region.read(x))], transfer, add)
    in_place = [0] if x.matches(y) else []  # each element is read just before it is written
    return Plan(program.launcher(2), (x,), (y,), "blocks", adds=[0] if add else [], in_place=in_place)


def arithmetic(source: np.dtype[Any], target: np.dtype[Any], scales: tuple[float, ...] = ()) -> Transfer:
    """Values are scaled in float32, unless it cannot hold them, the results or the scales."""
    single = np.finfo(np.float32)
    extreme = any(scale and not float(single.tiny) <= abs(scale) <= float(single.max) for scale in scales)
    wide = extreme or source.name in ("float64", "int32") or target.name == "float64"
    return Transfer(source.name, target.name, "float64" if wide else "float32", per_channel=len(scales) > 1)
