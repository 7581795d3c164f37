"""Zeroing the padding of results, for kernels that write only the elements."""

from collections.abc import Callable
from dataclasses import replace

from layoutkit.placement import Placement
from layoutkit.plan import Plan
from layoutkit.storage import Storage


def with_zeroed_padding(plan: Plan, threads: int) -> Plan:
    """The plan, followed by a pass over any padding that its results own. So the kernel may leave anything there."""
    first = len(plan.inputs)
    passes = [(first + i, _zeroer(y, threads)) for i, y in enumerate(plan.results) if y is not None and y.has_padding]
    if not passes:
        return plan
    compute = plan.run

    def run(*addresses: int) -> None:
        compute(*addresses)
        for position, zero in passes:
            zero(addresses[position])

    return replace(plan, run=run)


def _zeroer(placement: Placement, threads: int) -> Callable[[int], None]:
    import numpy as np

    mask = np.ones(placement.layout.size, bool)
    mask[placement.offsets()] = False

    def zero(address: int) -> None:
        Storage(placement, address, None).memory()[mask] = 0

    return zero
