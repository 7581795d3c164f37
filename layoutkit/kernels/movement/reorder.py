"""Reorder between any two placements, by per-axis offset tables."""

from typing import NamedTuple

import numpy as np

from layoutkit.kernels.launch import Share, launcher
from layoutkit.kernels.padding import with_zeroed_padding
from layoutkit.kernels.records import Table
from layoutkit.kernels.simd import Pointer
from layoutkit.plan import Plan, Request
from layoutkit.problems import Reorder


class Offsets(NamedTuple):
    source: Table
    destination: Table
    add: int


def copy(share: Share, g: Offsets, x: Pointer, y: Pointer) -> None:
    for i in range(share.first, share.last):
        if g.add:
            y[g.destination[i]] += x[g.source[i]]
        else:
            y[g.destination[i]] = x[g.source[i]]


def plan_reorder(request: Request[Reorder]) -> Plan:
    x, (y, add, _) = request.input(0), request.target
    geometry = Offsets(np.ravel(x.offsets()), np.ravel(y.offsets()), add)
    run = launcher(copy, geometry, [x.dtype, y.dtype], jobs=x.size, cycles=x.size, threads=request.threads)
    return with_zeroed_padding(Plan(run, (x,), (y,), "tables", adds=[0] if add else []), request.threads)
