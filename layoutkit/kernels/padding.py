"""Zeroing the padding of results, for kernels that write only the elements."""

from dataclasses import replace

from layoutkit.kernels.movement.program import Program
from layoutkit.kernels.movement.regions import Region
from layoutkit.plan import Plan


def with_zeroed_padding(plan: Plan, threads: int) -> Plan:
    """The plan, followed by a pass over any padding that its results own. So the kernel may leave anything there."""
    padded = {slot: y for slot, y in enumerate(plan.results, len(plan.inputs)) if y is not None and y.has_padding}
    if not padded:
        return plan
    program = Program(sum(2 * (y.layout.size - y.size) * y.dtype.itemsize for y in padded.values()), threads)
    for slot, y in padded.items():
        for region in Region.written(y).paddings():
            program.zero(slot, region)
    compute, zero = plan.run, program.launcher(len(plan.inputs) + len(plan.results))

    def run(*addresses: int) -> None:
        compute(*addresses)
        zero(*addresses)

    return replace(plan, run=run)
