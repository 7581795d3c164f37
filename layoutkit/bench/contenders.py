"""A case made ready to time: as a call of the public function, as a bare call of oneDNN, or as a plain copy."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from layoutkit import onednn
from layoutkit.cases import Case
from layoutkit.dispatch.request import build_request
from layoutkit.dtypes import as_dtype
from layoutkit.kernels import limits
from layoutkit.memory import Block
from layoutkit.placement import Placement, dense
from layoutkit.tensors import Tensor, constant
from layoutkit.threads import get_num_threads


class Contender(NamedTuple):
    run: Callable[[], object]
    name: str  # its layouts, or oneDNN's implementation
    memory: object = None  # what must outlive the runs


def public_calls(case: Case, result: int, backends: list[str]) -> list[Contender]:
    """The public function on each backend, with constant weights and an `out` made beforehand."""
    operands = [x and _filled(x, name) for x, name in zip(_placements(case), case.input_names, strict=True)]
    operands = [x if x is None or role == "data" else constant(x) for x, role in zip(operands, case.roles, strict=True)]
    positional, named = case.arguments(operands)
    if not case.problem.single:
        named["req"] = _only(case, result)
    contenders = []
    for backend in backends:
        call = partial(case.row.function, *positional, **named, backend=backend)
        # Like oneDNN, a backend may choose the layout of the weights' gradient.
        out = call(layout=(None, "any", None) if result else case.result_layout)
        layouts = "+".join(dict.fromkeys(filter(None, case.layouts))) or ("nchw" if case.result_layout else "plain")
        contenders.append(Contender(partial(call, out=out), ">".join(filter(None, [layouts, case.result_layout]))))
    return contenders


def bare_call(case: Case, result: int) -> Contender:
    """`dnnl_primitive_execute` on buffers that are already bound, and already in the layouts that oneDNN wants."""
    options = tuple((case.row.defaults | dict(case.options)).values())
    free = case.result_layout == "any"
    layout = ("any",) * len(case.problem.results) if free else case.result_layout
    request = build_request(case.row.kind, options, _placements(case), layout, (), _only(case, result), False)
    program = onednn.program_for(request)
    (primitive,) = program.primitives
    memory: list[Any] = [
        *(x and _filled(x, name) for x, name in zip(program.inputs, case.input_names, strict=True)),
        *(y and Tensor.allocate(y) for y in program.results),
        *(Block(own) if isinstance(own, int) else own for own in program.own),
    ]
    run = primitive.bare([0 if each is None else each.address for each in memory])
    return Contender(run, primitive.recipe.implementation, (primitive, memory))


def plain_copies(nbytes: int) -> list[Contender]:
    x, y = (_filled(dense(None, (nbytes // 4,), as_dtype("float32")), name) for name in "xy")
    ways = limits.copies(nbytes, get_num_threads())
    return [Contender(partial(copy, x.address, y.address), "copy", (x, y)) for copy in ways]


def _only(case: Case, result: int) -> tuple[str, ...]:
    return tuple("write" if position == result else "null" for position in range(len(case.problem.results)))


def _placements(case: Case) -> tuple[Placement | None, ...]:
    pairs = zip(case.layouts, case.shapes, strict=True)
    return tuple(None if shape is None else dense(tag, shape, as_dtype(case.dtype)) for tag, shape in pairs)


def _filled(placement: Placement, name: str) -> Tensor:
    """Normal values, repeated: drawing 100 MB of them would take longer than the timing."""
    x = Tensor.allocate(placement)
    x.buffer[:] = np.resize(np.abs(_noise()) + 0.5 if name == "var" else _noise(), x.buffer.size)
    return x


@cache
def _noise() -> NDArray[Any]:
    return np.random.default_rng(0).standard_normal(65537, np.float32)
