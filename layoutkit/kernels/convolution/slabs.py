"""Sharing out a sum over pixels: each slab of pixels has its own copy of the weights' gradient, and they are added."""

from collections.abc import Callable
from dataclasses import dataclass

from layoutkit.kernels.convolution.patches import Work, plan_walk
from layoutkit.kernels.movement.sum import plan_sum
from layoutkit.memory import Block
from layoutkit.placement import Placement, dense
from layoutkit.plan import Plan, Request, Target
from layoutkit.problems import Conv, Sum

_MOST_SLABS = 16
_LEAST_PIXELS = 512  # in a slab
_DATA_PER_COPY = 12  # so adding up the copies costs little beside reading x and dy


@dataclass(frozen=True)
class Gradient:
    """The gradient of a convolution's weights, from `dy` and `x` as they are placed here."""

    conv: Conv
    dy: Placement
    x: Placement
    threads: int

    def slabs(self, weights: Placement) -> int:
        """A power of two. It follows from the sizes alone, so the order of the sums is the same on any machine."""
        affordable = (self.x.size + self.dy.size) // (_DATA_PER_COPY * weights.layout.size)
        return 1 << max(min(affordable, self.conv.out_pixels // _LEAST_PIXELS, _MOST_SLABS), 1).bit_length() - 1

    def walk(self, work: Work) -> Callable[[int, int, int], None]:
        """A `compute` for `plan` that goes patch by patch."""
        walk = plan_walk(self.conv, False, self.x, self.dy, work, self.threads)
        return lambda dy, x, copies: walk(x, copies, 0, 0, dy)

    def plan(self, compute: Callable[[int, int, int], None], weights: Placement, slabs: int, name: str) -> Plan:
        """`compute(dy, x, copies)` writes one copy for each slab, end to end."""
        if slabs == 1:
            return Plan(compute, (self.dy, self.x), (weights,), name)
        nbytes, flat = weights.span[1], dense(None, (weights.layout.size,), weights.dtype)
        add = plan_sum(
            Request(Sum(flat.dtype, flat.shape, (1.0,) * slabs), (flat,) * slabs, (Target(flat),), self.threads)
        ).run

        def run(dy: int, x: int, dw: int) -> None:
            copies = Block(slabs * nbytes)
            compute(dy, x, copies.address)
            add(*range(copies.address, copies.address + slabs * nbytes, nbytes), dw)

        return Plan(run, (self.dy, self.x), (weights,), name)
