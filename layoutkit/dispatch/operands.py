"""Inputs and `out`s as users give them, brought to what a prepared call takes."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from layoutkit.arrays import as_array, as_storage
from layoutkit.dispatch.call import Call
from layoutkit.errors import naming
from layoutkit.problems import Problem
from layoutkit.storage import S


def as_inputs(kind: type[Problem], inputs: Sequence[Any], wrap: type[S]) -> list[S | None]:
    """Python's numbers and lists have no dtype of their own, so they take that of the arrays beside them."""
    operands: list[Any] = []
    untyped = []
    try:
        for x in inputs:
            if type(x) in (list, tuple, float, int):
                untyped.append(len(operands))
            elif x is not None:
                x = as_storage(x, wrap)
            operands.append(x)
        for position in untyped:
            dtypes = (other.placement.dtype for other in operands if isinstance(other, wrap))
            dtype = next((dtype for dtype in dtypes if dtype.kind == "f"), np.dtype("float64"))
            operands[position] = as_storage(operands[position], wrap, dtype)
    except (TypeError, ValueError) as error:
        raise naming(kind.name, error) from None
    return operands


def as_out(kind: type[Problem], out: Any, wrap: type[S]) -> tuple[S | None, NDArray[Any] | None]:
    """The storage to write to. If that is only a copy of the caller's array, also the array, to be written after."""
    if out is None or isinstance(out, wrap):
        return out, None
    try:
        if not hasattr(out, "__dlpack__"):
            raise TypeError(f"out must be a tensor or an array, not {type(out).__name__}")
        array = as_array(out)
        result = as_storage(array, wrap)
    except (TypeError, ValueError) as error:
        raise naming(kind.name, error) from None
    if result.owner is array:
        return result, None
    result.writable = array.flags.writeable
    return result, array


def checked_outs(call: Call, outs: Sequence[S | None]) -> Sequence[S | None]:
    """An entry for each result, once it is certain that each can be written."""
    problem, deliveries = call.request.problem, call.deliveries
    written: list[tuple[int, S]] = []
    for position, out in enumerate(outs):
        if out is not None and deliveries[position]:
            if not out.writable:
                raise ValueError(f"{problem.name}: out is read-only; pass a writable tensor, such as its .copy()")
            for earlier, other in written:
                if out.shares_elements(other):
                    names = f"{problem.results[earlier].name} and {problem.results[position].name}"
                    raise ValueError(f"{problem.name}: the outs for {names} share memory; give each result its own")
            written.append((position, out))
    return outs if len(outs) == len(deliveries) else [*outs, *[None] * (len(deliveries) - len(outs))]
