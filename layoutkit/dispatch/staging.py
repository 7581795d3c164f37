"""The hidden copies between where an operand is and where a plan wants it."""

from collections.abc import Callable, Hashable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from layoutkit import views
from layoutkit.dispatch.backends import Choice, announced, plan_on, step_of
from layoutkit.errors import Unsupported
from layoutkit.memory import Block
from layoutkit.placement import Placement, dense
from layoutkit.plan import Packing, Request, Target
from layoutkit.problems import Reorder
from layoutkit.wording import dims

Copy = Callable[[int, int], None]  # (source address, destination address)


class Stage(NamedTuple):
    """A copy of one input into new memory."""

    key: Hashable  # names the form among those that a constant keeps
    nbytes: int
    copy: Copy

    def apply(self, address: int, forms: dict[Hashable, Block] | None) -> Block:
        block = Block(self.nbytes)
        self.copy(address, block.address)
        if forms is not None:
            forms[self.key] = block  # only once it is whole, since other threads may look
        return block


class Stager(NamedTuple):
    """Plans the copies around one backend's operation, with that backend's own reorder."""

    choice: Choice
    threads: int
    traced: bool
    repacks_weights: bool = False  # what its copies say of themselves in a trace

    def stage(self, name: str, given: Placement, wanted: Placement, packing: Packing | None) -> Stage | None:
        """How to bring an input to the plan, or `None` if it serves as it is."""
        stager = self._replace(repacks_weights=name == "w" and not given.constant)
        stage, name = None, f"the constant {name}" if given.constant else name
        if not serves(given, wanted):
            copy = stager._input_copy(
                given, wanted, f"{name} is {given.describe()}, but is needed as {wanted.describe()}"
            )
            stage = Stage(wanted.key, wanted.span[1], copy)
        elif wanted.has_padding and self.choice.plan.reads_padding:
            copy = stager._input_copy(given, wanted, f"the padding of {name} is read, so it must be zero")
            stage = Stage(wanted.key, wanted.span[1], copy)
        if packing is None:
            return stage
        reason = f"{name} is packed for the kernel{'' if given.constant else '; lk.constant would keep that form'}"
        facts = {"inputs": (wanted.describe(),), "outputs": ("packed",), "problem": dims(given.shape), "reason": reason}
        pack = stager._hidden(packing.run, self.choice, **facts)
        return Stage(packing.key, packing.nbytes, pack if stage is None else _chain(stage.copy, stage.nbytes, pack))

    def _input_copy(self, source: Placement, destination: Placement, cause: str) -> Copy:
        """A constant has usually kept the form from an earlier call, so its copy is planned only if it is needed."""
        plan = partial(self.copy, source, destination, cause)
        return (lambda *addresses: plan()(*addresses)) if source.constant else plan()

    def copy(self, source: Placement, destination: Placement, cause: str, add: bool = False) -> Copy:
        """A copy in logical order between two placements of equal size."""
        if not source.size:
            return lambda source_address, destination_address: None
        if reshaped := views.reshape(source, destination.shape):
            return self._reorder(reshaped, Target(destination, add), cause)
        reshaped = views.reshape(destination, source.shape)
        if reshaped and reshaped.has_padding == destination.has_padding:
            return self._reorder(source, Target(reshaped, add), cause)
        plain = dense(None, source.shape, source.dtype)
        return _chain(self.copy(source, plain, cause), plain.span[1], self.copy(plain, destination, cause, add))

    def _reorder(self, source: Placement, target: Target, cause: str) -> Copy:
        request = Request(Reorder(source.dtype, source.shape, source.dtype), (source,), (target,), self.threads)
        try:
            choice = Choice(self.choice.backend, plan_on(self.choice.backend, request), cause)
        except Unsupported as refusal:
            choice = Choice("numba", plan_on("numba", request), f"{cause}; Numba copies it, because {refusal}")
        return self._hidden(choice.plan.run, choice)

    def _hidden(self, run: Copy, choice: Choice, **facts: Any) -> Copy:
        """The copy, which under a trace reports itself."""
        if not self.traced:
            return run
        step = step_of("reorder", choice)
        return announced(run, replace(step, hidden=True, repacks_weights=self.repacks_weights, **facts))


def serves(given: Placement, wanted: Placement) -> bool:
    """Whether memory placed as `given` is also placed as `wanted`, whose shape may differ."""
    reshaped = views.reshape(given, wanted.shape)
    return reshaped is not None and reshaped.matches(wanted) and given.has_padding == wanted.has_padding


def _chain(first: Copy, nbytes: int, second: Copy) -> Copy:
    def both(source: int, destination: int) -> None:
        between = Block(nbytes)
        first(source, between.address)
        second(between.address, destination)

    return both
