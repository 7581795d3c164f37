"""Reorder, sum and concat."""

import ctypes
from collections.abc import Sequence
from functools import partial
from itertools import accumulate

import numpy as np

from layoutkit import views
from layoutkit.errors import Unsupported
from layoutkit.onednn.api import Arg
from layoutkit.onednn.descriptors import FLOAT32, describe, usable
from layoutkit.onednn.loading import Handle
from layoutkit.onednn.primitives import Recipe, Slot
from layoutkit.onednn.program import Program, refuse_beyond, refuse_deep_copy
from layoutkit.placement import Placement, dense
from layoutkit.problems import Concat, ConcatBackward, Problem, Reorder, Sum
from layoutkit.storage import Storage

_MAX_SOURCES = 1024  # the argument numbers after these mean something else


def reorder(program: Program[Reorder]) -> None:
    """Both operands are used as they are, because the dispatcher makes its own copies with this plan."""
    x, (y, add, _), scales = program.request.input(0), program.request.target, program.problem.scales
    source, destination = program.read(0, x), program.write(0, y)
    scaled = partial(program.copy, scales=scales or None, scaled_axes=[1] if len(scales) > 1 else [])
    to_integer = y.dtype.kind in "iu" and x.dtype.kind not in "iu"
    halves = {x.dtype.name, y.dtype.name} & {"float16", "bfloat16"}
    plain_copy = x.dtype == y.dtype and not scales and not add
    if to_integer or (halves and FLOAT32 not in (x.dtype, y.dtype) and not plain_copy):
        wide = y.compact(FLOAT32)  # oneDNN converts the 16-bit types only to and from float32
        between = program.temporary(wide)
        scaled(x, source, wide, between)
        if to_integer:
            program.steps.append(partial(_zero_nans, wide, between))
        program.copy(wide, between, y, destination, add)
    else:
        scaled(x, source, y, destination, add)
    program.adds = [0] if add else []
    if plain_copy:
        _object_unless_exact(program)
    elif not x.dtype == y.dtype == FLOAT32:
        program.objection = "oneDNN converts through float32, and loses subnormals, signed zeros and the top of int32"


def sum(program: Program[Sum]) -> None:
    request, scales = program.request, list(program.problem.scales)
    y = program.destination(can_add=True)
    xs = [usable(request.input(position)) for position in range(len(scales))]
    sources = [program.read(position, x) for position, x in enumerate(xs)]
    destination = program.write(0, y)
    if request.target.add and y is request.target.placement:  # only the first source may also be the result
        xs, sources, scales, program.adds = [y, *xs], [destination, *sources], [1.0, *scales], [0]
    else:
        program.in_place = [0]
    descriptors = _describe_sources(xs, y)
    recipe = Recipe("sum", describe(y), len(xs), (ctypes.c_float * len(xs))(*scales), _array_of(descriptors))
    program.execute(recipe, {**dict(enumerate(sources, Arg.FIRST_OF_MANY)), Arg.DST: destination})


def concat(program: Program[Concat]) -> None:
    request, axis = program.request, program.problem.axis
    xs = {position: usable(x) for position, x in enumerate(request.inputs) if x is not None and x.size}
    y = program.destination()
    within_block = any(x.shape[axis] % y.layout.format.block_size(axis) for x in xs.values())
    if within_block or y.has_padding:  # oneDNN cannot do the first, and its copies may overrun the second
        y = dense(None, y.shape, y.dtype)
    descriptors = _describe_sources(list(xs.values()), y)
    recipe = Recipe("concat", describe(y), len(xs), axis, _array_of(descriptors))
    sources = [program.read(position, x) for position, x in xs.items()]
    program.execute(recipe, {**dict(enumerate(sources, Arg.FIRST_OF_MANY)), Arg.DST: program.write(0, y)})
    _object_unless_exact(program)


def concat_backward(program: Program[ConcatBackward]) -> None:
    """oneDNN has no such primitive: each gradient is a reorder of a view of dy."""
    forward, dy = program.problem.forward, usable(program.request.input(0))
    ends = list(accumulate((shape[forward.axis] for shape in forward.shapes), initial=0))
    wanted = {position: target for position, target in enumerate(program.request.targets) if target is not None}

    def parts_of(whole: Placement) -> list[tuple[int, Placement]]:
        return [views.index(whole, (*[slice(None)] * forward.axis, slice(*ends[i : i + 2]))) for i in wanted]

    try:
        for _, part in parts_of(dy):
            describe(part, read_only=True)
    except Unsupported:
        dy = dense(None, dy.shape, dy.dtype)
    source, adds, can_add = program.read(0, dy), [], dy.dtype == FLOAT32
    for (position, target), (offset, part) in zip(wanted.items(), parts_of(dy), strict=True):
        dx = program.destination(position, can_add)
        if target.add and can_add and dx is target.placement:
            adds.append(position)
        origin = source._replace(offset=offset * dy.dtype.itemsize)
        program.copy(part, origin, dx, program.write(position, dx), position in adds)
    program.adds = adds
    _object_unless_exact(program)


def _describe_sources(xs: list[Placement], y: Placement) -> list[Handle]:
    refuse_beyond(_MAX_SOURCES, "a number of inputs", len(xs))
    for x in xs:
        refuse_deep_copy(x, y)
    return [describe(x) for x in xs]


def _object_unless_exact(program: Program[Problem]) -> None:
    """oneDNN's generic copy computes `x * 1 + 0` in float32."""
    names = [primitive.recipe.implementation for primitive in program.primitives]
    if program.problem.dtype != FLOAT32 or not all(name.startswith("jit") for name in names):
        program.objection = "oneDNN may not copy this bit for bit"


def _zero_nans(placement: Placement, slot: Slot, addresses: Sequence[int]) -> None:
    """The integer that oneDNN makes of NaN depends on its version."""
    values = Storage(placement, addresses[slot.position], None).memory()
    values[np.isnan(values)] = 0


def _array_of(handles: list[Handle]) -> ctypes.Array[ctypes.c_void_p]:
    return (ctypes.c_void_p * len(handles))(*(handle._as_parameter_ for handle in handles))
