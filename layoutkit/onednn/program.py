"""A plan under construction: primitives in order, and the memory that they work on."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Generic

import numpy as np
from numpy.typing import ArrayLike

from layoutkit.errors import Unsupported
from layoutkit.memory import Block
from layoutkit.onednn.api import MAX_DIMS, Arg
from layoutkit.onednn.descriptors import FLOAT32, Descriptor, describe, size_of, usable
from layoutkit.onednn.loading import library
from layoutkit.onednn.primitives import Primitive, Recipe, Slot, Slots
from layoutkit.placement import Placement, dense
from layoutkit.plan import P, Plan, Request
from layoutkit.storage import Storage

Step = Callable[[Sequence[int]], None]
_KEPT_BYTES = 2**16  # a plan holds on to this much scratch memory, since small calls feel an allocation
MAX_COMPUTED_RANK = 5  # oneDNN's arithmetic knows of a batch, channels and three spatial axes


class Program(Generic[P]):
    """What a mapping fills in. A run's addresses are those of the inputs, the results and then its own memory."""

    def __init__(self, request: Request[P]) -> None:
        self.request, self.problem = request, request.problem
        self.inputs: list[Placement | None] = [None] * len(request.inputs)
        self.results: list[Placement | None] = [None] * len(request.targets)
        self.steps: list[Step] = []
        self.primitives: list[Primitive] = []
        self.own: list[int | Storage] = []  # the bytes of a temporary, or a constant
        self.adds: Collection[int] = ()
        self.in_place: Collection[int] = ()
        self.reads_padding = False
        self.objection: str | None = None

    def read(self, position: int, placement: Placement | None = None) -> Slot:
        """An input in this placement, or as a plain array. The dispatcher brings its first form."""
        placement = placement or dense(None, self.request.input(position).shape, FLOAT32)
        if not self.request.input(position).size:  # a layer with no input channels gets one of zeros
            return self.constant(np.zeros(placement.layout.size))
        first = self.inputs[position] = self.inputs[position] or placement
        if first.matches(placement):
            return Slot(position)
        second = self.temporary(placement)
        self.copy(first, Slot(position), placement, second)
        return second

    def write(self, position: int, placement: Placement | None = None) -> Slot:
        """A result in this placement, or as a plain array. One that nobody wants goes to a temporary."""
        placement = placement or dense(None, self.problem.results[position].shape, FLOAT32)
        if self.request.targets[position] is None:
            return self.temporary(placement)
        self.results[position] = placement
        return Slot(len(self.inputs) + position)

    def temporary(self, room: Placement | Descriptor) -> Slot:
        return self._own(room.span[1] if isinstance(room, Placement) else size_of(room))

    def constant(self, values: ArrayLike) -> Slot:
        """Of float32."""
        storage = Storage.allocate(dense(None, (np.size(values),), FLOAT32))
        with np.errstate(over="ignore"):
            storage.memory()[:] = np.ravel(values)
        return self._own(storage)

    def _own(self, memory: int | Storage) -> Slot:
        self.own.append(memory)
        return Slot(len(self.inputs) + len(self.results) + len(self.own) - 1)

    def destination(self, position: int = 0, can_add: bool = False) -> Placement:
        """Where to compute a wanted result: at its target if that can be, and otherwise in the target's format."""
        target = self.request.targets[position]
        assert target is not None
        return target.placement.compact() if target.add and not can_add else usable(target.placement)

    def shared_placement(self, position: int) -> Placement:
        """The one placement of an input and the first result, for primitives that need both to be alike."""
        x, target = usable(self.request.input(position)), self.request.targets[0]
        if len(x.shape) > MAX_COMPUTED_RANK:
            return dense(None, (*x.shape[:2], x.size // (x.shape[0] * x.shape[1])), x.dtype)
        if target is not None and x.matches(self.destination()):
            return self.destination()
        if target is not None and target.placement.dense and not self.request.input(position).dense:
            return target.placement  # the input is copied anyway
        return x.compact()

    def execute(self, recipe: Recipe, slots: Slots, descriptors: Mapping[int, Descriptor] | None = None) -> None:
        """Append a primitive. `descriptors` are for the arguments that the recipe cannot tell of."""
        scratchpad = recipe.descriptor(Arg.SCRATCHPAD)
        if size_of(scratchpad):
            slots = {**slots, Arg.SCRATCHPAD: self.temporary(scratchpad)}
        self.primitives.append(Primitive(recipe, slots, descriptors or {}))
        self.steps.append(self.primitives[-1].run)

    def workspace(self, forward: Recipe) -> Slots:
        """The argument, if any, in which a forward pass leaves notes for its backward pass."""
        descriptor = forward.descriptor(Arg.WORKSPACE)
        return {Arg.WORKSPACE: self.temporary(descriptor)} if size_of(descriptor) else {}

    def copy(
        self,
        source: Placement,
        origin: Slot,
        target: Placement,
        destination: Slot,
        add: bool = False,
        scales: ArrayLike | None = None,
        scaled_axes: Collection[int] = (),
    ) -> None:
        """Append a reorder, with one scale for each index of the `scaled_axes`."""
        refuse_deep_copy(source, target)
        engine, mask = library().engine, None if scales is None else sum(1 << axis for axis in scaled_axes)
        recipe = Recipe("reorder", describe(source, True), engine, describe(target), engine, add=add, scaled=mask)
        if target.has_padding and "direct_copy" in recipe.implementation:  # 3.13's overruns a padded buffer
            flat = dense(None, (target.layout.size,), target.dtype)
            return self.copy(flat.compact(source.dtype), origin, flat, destination, add, scales, scaled_axes)
        slots: Slots = {Arg.SRC: origin, Arg.DST: destination}
        if scales is None:
            self.execute(recipe, slots)
        else:
            vector = describe(dense(None, (np.size(scales),), FLOAT32))
            self.execute(recipe, {**slots, Arg.SRC_SCALES: self.constant(scales)}, {Arg.SRC_SCALES: vector})

    def finish(self) -> Plan:
        steps = list(self.steps)
        for position, result in enumerate(self.results, len(self.inputs)):
            # oneDNN computes on padding as on any element, so a dirty input or an infinity would leave its mark.
            if result is not None and result.has_padding:
                steps.append(_padding_eraser(result, position))
        recipes = [primitive.recipe for primitive in self.primitives]
        slow = "oneDNN has only its slow reference code for this" if any(recipe.slow for recipe in recipes) else None
        return Plan(
            library().with_threads(self.request.threads, _runner(steps, self.own)),
            tuple(self.inputs),
            tuple(self.results),
            " ".join(dict.fromkeys(recipe.implementation for recipe in recipes)) or "none",
            self.adds,
            self.in_place,
            self.reads_padding,
            objection=self.objection or slow,
        )


def refuse_beyond(limit: int, what: str, *values: int) -> None:
    if max(values) > limit:
        raise Unsupported(f"oneDNN is not safe with {what} of {max(values):,}; the limit is {limit:,}")


def refuse_deep_copy(source: Placement, target: Placement) -> None:
    """oneDNN keeps the loops of a copy in an array of 12 on the stack, and does not check that they fit."""
    blocks = len(source.layout.blocks) + len(target.layout.blocks)
    refuse_beyond(MAX_DIMS, "a count of axes and blocks", len(source.shape) + blocks)


def _runner(steps: list[Step], own: list[int | Storage]) -> Callable[..., None]:
    keep = sum(memory for memory in own if isinstance(memory, int)) <= _KEPT_BYTES
    idle: list[tuple[tuple[int, ...], object]] = []  # addresses of the program's own memory, and what holds it

    def run(*addresses: int) -> None:
        try:
            lease = idle.pop()
        except IndexError:
            blocks = [Block(memory) if isinstance(memory, int) else memory for memory in own]
            lease = tuple([block.address for block in blocks]), blocks
        addresses += lease[0]
        for step in steps:
            step(addresses)
        if keep:
            idle.append(lease)

    return run


def _padding_eraser(placement: Placement, position: int) -> Step:
    boxes = list(_padding_boxes(placement))

    def erase(addresses: Sequence[int]) -> None:
        physical = Storage(placement, addresses[position], None).memory().reshape(placement.layout.physical_shape)
        for box in boxes:
            physical[box] = 0

    return erase


def _padding_boxes(placement: Placement) -> Iterator[tuple[slice, ...]]:
    """Slices of the physical array: an index is past the last if it is larger in the first digit that differs."""
    digits = placement.layout.digits
    for axis, extent in enumerate(placement.shape):
        box = [slice(None)] * len(digits)
        for dimension, digit in enumerate(digits):
            if digit.axis == axis:
                last = (extent - 1) // digit.weight % digit.size
                if last + 1 < digit.size:
                    yield (*box[:dimension], slice(last + 1, None))
                box[dimension] = slice(last, last + 1)
