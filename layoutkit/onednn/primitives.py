"""One oneDNN primitive: choosing its implementation, and running it from any thread."""

import ctypes
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from itertools import starmap
from typing import NamedTuple

from layoutkit.errors import Unsupported
from layoutkit.onednn import api
from layoutkit.onednn.api import Arg, Query
from layoutkit.onednn.descriptors import Descriptor
from layoutkit.onednn.loading import Handle, check, library


class Eltwise(NamedTuple):
    algorithm: api.Algorithm
    alpha: float = 0.0
    beta: float = 0.0


class Slot(NamedTuple):
    """Where an argument is: at one of a run's addresses, plus some bytes."""

    position: int
    offset: int = 0


Slots = dict[int, Slot]  # by argument


class Recipe:
    """A primitive descriptor: an operation, its layouts, and the implementation that oneDNN has for them.

    The result is `then(operation + old result)`, where the old result counts only with `add`.
    """

    def __init__(
        self, kind: str, *parameters: object, add: bool = False, then: Eltwise | None = None, scaled: int | None = None
    ) -> None:
        """`scaled` has a bit for each axis along which the source's scales vary."""
        dnnl = library()
        post_ops, attributes = dnnl.create("post_ops"), dnnl.create("primitive_attr")
        if add:
            dnnl.call("post_ops_append_sum", post_ops, 1.0, 0, 0)
        if then:
            dnnl.call("post_ops_append_eltwise", post_ops, *then)
        if scaled is not None:
            dnnl.call("primitive_attr_set_scales_mask", attributes, Arg.SRC, scaled)
        dnnl.call("primitive_attr_set_post_ops", attributes, post_ops)
        # The library's own scratchpad belongs to the thread that made the primitive, and crashes any other.
        dnnl.call("primitive_attr_set_scratchpad_mode", attributes, api.USER_SCRATCHPAD)
        dnnl.call("primitive_attr_set_fpmath_mode", attributes, 0)  # strict, whatever ONEDNN_DEFAULT_FPMATH_MODE says
        if kind != "reorder":
            parameters = (dnnl.engine, *parameters)
        self.handle = dnnl.create("primitive_desc", *parameters, attributes, by=f"{kind}_primitive_desc_create")
        name = ctypes.c_char_p()
        dnnl.call("primitive_desc_query", self.handle, Query.IMPLEMENTATION, 0, ctypes.byref(name))
        self.implementation = (name.value or b"").decode()

    @property
    def slow(self) -> bool:
        """Whether this is oneDNN's scalar reference code. Names nest, as in `conv:any+ref:any`."""
        return "ref" in self.implementation

    def descriptor(self, argument: int) -> Descriptor:
        """Valid for as long as this recipe is."""
        return int(library().functions["primitive_desc_query_md"](self.handle, Query.ARGUMENT, argument))


def first_fast(candidates: Iterable[Callable[[], Recipe]]) -> Recipe:
    """The first candidate that has a fast implementation, or else the first that has any."""
    fallback, refusal = None, Unsupported()
    for candidate in candidates:
        try:
            recipe = candidate()
        except Unsupported as error:
            refusal = error
        else:
            if not recipe.slow:
                return recipe
            fallback = fallback or recipe
    if fallback is None:
        raise refusal
    return fallback


class _Binding:
    """A stream and a memory object for each argument. One call uses it at a time."""

    def __init__(self, primitive: "Primitive") -> None:
        dnnl = library()
        self.addresses: Sequence[int] = ()
        self.memories = [dnnl.create("memory", each, dnnl.engine, None) for each in primitive.descriptors.values()]
        pairs = zip(primitive.descriptors, (memory._as_parameter_ for memory in self.memories), strict=True)
        arguments = (api.Argument * len(self.memories))(*starmap(api.Argument, pairs))
        self.stream = dnnl.create("stream", dnnl.engine, api.IN_ORDER_STREAM)
        handles = primitive.handle._as_parameter_, self.stream._as_parameter_
        self.execute = partial(dnnl.functions["primitive_execute"], *handles, len(arguments), arguments)


class Primitive:
    """A compiled recipe. It keeps one binding for each call that has been under way at the same time."""

    def __init__(self, recipe: Recipe, slots: Slots, descriptors: Mapping[int, Descriptor]) -> None:
        self.recipe, self.slots = recipe, list(slots.values())
        self.descriptors = {argument: descriptors.get(argument) or recipe.descriptor(argument) for argument in slots}
        self.handle: Handle = library().create("primitive", recipe.handle)
        self._point = library().functions["memory_set_data_handle"]
        self._idle = [_Binding(self)]

    def run(self, addresses: Sequence[int]) -> None:
        try:
            binding = self._idle.pop()
        except IndexError:
            binding = _Binding(self)
        if binding.addresses != addresses:
            before = binding.addresses
            for memory, (position, offset) in zip(binding.memories, self.slots, strict=True):
                if not before or before[position] != addresses[position]:
                    self._point(memory, addresses[position] + offset)
            binding.addresses = addresses
        status = binding.execute()
        self._idle.append(binding)
        if status:
            check(status, "primitive_execute")

    def bare(self, addresses: Sequence[int]) -> Callable[[], int]:
        """`dnnl_primitive_execute` on these buffers and nothing else, for a benchmark. It lasts as long as `self`."""
        self.run(addresses)
        return self._idle[-1].execute
