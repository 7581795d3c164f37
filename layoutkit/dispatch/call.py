"""A prepared call: a plan, with the copies that bring the operands to it and the results back."""

from collections.abc import Callable, Sequence
from itertools import repeat
from typing import Any, NamedTuple

from layoutkit import views
from layoutkit.dispatch.backends import Choice, announced, choose, step_of
from layoutkit.dispatch.staging import Copy, Stager, serves
from layoutkit.memory import Block, allocator
from layoutkit.placement import Placement
from layoutkit.plan import Plan, Request, Target
from layoutkit.problems import Problem
from layoutkit.storage import S, Storage


class Delivery(NamedTuple):
    """How one result reaches the caller."""

    placement: Placement  # of a result that is allocated
    copy: Copy | None = None  # from where the plan computes it; None if it is computed where it belongs
    staged_bytes: int = 0


# An input's position, and two bounds: it meets a result if the distance from it to the result lies between them.
# Last, the distance at which the plan works in place, if any. A plain tuple unpacks three times as fast as a named one.
Hazard = tuple[int, int, int, int | None]


class Call:
    """Everything about a call that does not depend on addresses, so that repeating it costs little."""

    def __init__(self, request: Request[Problem], backend: str, traced: bool) -> None:
        problem = request.problem
        # An empty result needs no work, so no backend ever sees one.
        targets = tuple(target if target and target.placement.size else None for target in request.targets)
        if any(targets):
            choice = choose(backend, Request(problem, request.inputs, targets, request.threads, request.direct))
        else:
            idle = Plan(lambda *addresses: None, (None,) * len(request.inputs), (None,) * len(targets), "none")
            choice = Choice(backend, idle, "there is nothing to compute")
        plan = choice.plan
        self.request, self.choice = request, choice
        self.run = announced(plan.run, step_of(problem.name, choice)) if traced and any(targets) else plan.run
        self.stager = Stager(choice, request.threads, traced)

        self.stages = []
        self.unstaged = []  # the inputs that the plan reads where they are
        for position, (given, wanted) in enumerate(zip(request.inputs, plan.inputs, strict=True)):
            if given is not None and wanted is not None:
                if stage := self.stager.stage(problem.input_name(position), given, wanted, plan.packings.get(position)):
                    self.stages.append((position, stage))
                else:
                    self.unstaged.append(position)
        self.deliveries = [
            target and self._delivery(position, target) for position, target in enumerate(request.targets)
        ]
        self._snapshots: dict[int, Copy] = {}

        self._hazards = [self._hazards_of(index, delivery) for index, delivery in enumerate(self.deliveries)]

        for slot, delivery in enumerate(self.deliveries, len(request.inputs)):
            if delivery is not None and delivery.copy is not None:
                self.run = _then_copied(self.run, slot, delivery.staged_bytes, delivery.copy)

        # Most calls have one result. `short` serves those.
        only = self.deliveries[0] if problem.single else None
        self.short_result = None if only is None else only.placement
        self._allocate = allocator(0 if only is None else only.placement.span[1])

    def _hazards_of(self, index: int, delivery: Delivery | None) -> list[Hazard]:
        """Staged operands are never at risk."""
        if delivery is None or delivery.copy is not None or not delivery.placement.size:
            return []
        y, hazards = delivery.placement, []
        for position in self.unstaged:
            x = self.request.input(position)
            in_place = index == 0 and position in self.choice.plan.in_place and x.matches(y)
            if x.size:
                hazards.append((position, x.span[0] - y.span[1], x.span[1] - y.span[0], 0 if in_place else None))
        return hazards

    def short(
        self, placement: Placement, inputs: Sequence[Any], addresses: list[int], out: S | None, wrap: type[S]
    ) -> S | None:
        """Run, and return the result; or return `None`, with nothing done, if `out` needs more care.

        The inputs may still be NumPy's arrays, which keep no forms.
        """
        if out is None:
            address, owner = self._allocate()
            out = wrap(placement, address, owner)
        elif not out.writable:
            return None
        else:
            for position, low, high, harmless in self._hazards[0]:
                if low < (distance := out.address - addresses[position]) < high and distance != harmless:
                    return None
        staged = self.stages and self._stage(inputs, addresses)
        addresses.append(out.address)
        self.run(*addresses)
        del staged
        return out

    def _stage(self, inputs: Sequence[Any], addresses: list[int]) -> list[Block]:
        """Point the addresses at the staged copies, which the caller must hold until the plan has run."""
        blocks = []
        for position, stage in self.stages:
            forms = getattr(inputs[position], "forms", None)
            if forms is None or (block := forms.get(stage.key)) is None:
                block = stage.apply(addresses[position], forms)
            blocks.append(block)
            addresses[position] = block.address
        return blocks

    def _delivery(self, position: int, target: Target) -> Delivery:
        plan, placement = self.choice.plan, target.placement
        computed = plan.results[position]
        if computed is None:
            return Delivery(placement)
        if target.free and (own := views.reshape(computed, placement.shape)) and own.dense and serves(own, computed):
            return Delivery(own)
        if serves(placement, computed) and target.add == (position in plan.adds):
            return Delivery(placement)
        assert computed.dense and position not in plan.adds
        name, verb = self.request.problem.results[position].name, "added to" if target.add else "wanted as"
        cause = f"{name} is computed as {computed.describe()}, but is {verb} {placement.describe()}"
        return Delivery(placement, self.stager.copy(computed, placement, cause, target.add), computed.span[1])

    def __call__(self, inputs: Sequence[Any], outs: Sequence[S | None], wrap: type[S]) -> list[S | None]:
        """Run on these operands. `outs` is empty, or has an entry for each result; new results are of class `wrap`."""
        addresses = [0 if x is None else x.address for x in inputs]
        staged = self._stage(inputs, addresses)

        results: list[S | None] = []
        for delivery, out in zip(self.deliveries, outs or repeat(None), strict=False):
            results.append(delivery and (wrap.allocate(delivery.placement) if out is None else out))
        self.run(*addresses, *[0 if result is None else result.address for result in results])
        del staged
        return results

    def endangered(self, inputs: Sequence[Any], outs: Sequence[Storage | None]) -> list[int]:
        """The inputs that the plan could overwrite before it has read them."""
        return [
            position
            for out, hazards in zip(outs, self._hazards, strict=True)
            if out is not None
            for position, low, high, harmless in hazards
            if low < (distance := out.address - inputs[position].address) < high and distance != harmless
        ]

    def snapshot(self, position: int, x: S) -> S:
        """A private copy of an endangered input."""
        copy = x.allocate(x.placement.compact())
        if position not in self._snapshots:
            cause = f"{self.request.problem.input_name(position)} overlaps out"
            self._snapshots[position] = self.stager.copy(x.placement, copy.placement, cause)
        self._snapshots[position](x.address, copy.address)
        return copy


def _then_copied(run: Callable[..., None], slot: int, nbytes: int, copy: Copy) -> Callable[..., None]:
    """The same function, but it computes one result in a block of its own, and then copies it to the given address."""
    allocate = allocator(nbytes)

    def staged(*addresses: int) -> None:
        changed = list(addresses)
        changed[slot], _owner = allocate()
        run(*changed)
        copy(changed[slot], addresses[slot])

    return staged
