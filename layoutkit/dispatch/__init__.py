"""The one road from a public function to a backend: the plan cache, `out`, `req` and overlap, for every operation."""

import reprlib
from collections.abc import Hashable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from layoutkit import threads
from layoutkit.dispatch import mode
from layoutkit.dispatch.call import Call, S
from layoutkit.dispatch.request import build_request
from layoutkit.errors import LayoutError, Unsupported
from layoutkit.placement import Placement
from layoutkit.problems import Problem
from layoutkit.problems.base import choice
from layoutkit.storage import Storage

CACHED_CALLS = 512  # several networks' worth; an evicted plan frees its handles and tables

_current_mode = mode.current.get


def run(
    kind: type[Problem],
    options: tuple[Any, ...],
    inputs: Sequence[Storage | None],
    layout: object,
    outs: Sequence[S | None],
    req: object,
    backend: str,
    wrap: type[S],
) -> list[S | None]:
    """Run one operation. `outs` may stop short of the results; new results are of class `wrap`."""
    # Plain loops, since this function is most of the cost of a small call.
    places: list[Placement | None] = []
    addresses = []
    for x in inputs:
        if x is None:
            places.append(None)
            addresses.append(0)
        else:
            places.append(x.placement)
            addresses.append(x.address)
    for out in outs:
        places.append(None if out is None else out.placement)
    policy = _current_mode().policy
    try:
        call = _prepare(kind, options, layout, req, backend, policy, len(inputs), *places)
    except (TypeError, ValueError):  # a list or an array among the options must be a tuple; a real fault comes again
        call = None
    if call is None:
        options, layout, req, backend = _freeze((options, layout, req, backend))
        call = _prepare(kind, options, layout, req, backend, policy, len(inputs), *places)
    if call.short_result is not None:
        result = call.short(call.short_result, inputs, addresses, outs[0] if outs else None, wrap)
        if result is not None:
            return [result]
    if outs:
        outs = _checked_outs(call, outs)
        if endangered := call.endangered(inputs, outs):
            inputs = [call.snapshot(i, x) if x is not None and i in endangered else x for i, x in enumerate(inputs)]
            return run(kind, options, inputs, layout, outs, req, backend, wrap)
    return call(inputs, outs, wrap)


@lru_cache(CACHED_CALLS)
def _prepare(
    kind: type[Problem],
    options: tuple[Any, ...],
    layout: object,
    req: object,
    backend: str,
    policy: mode.Policy,
    input_count: int,
    *places: Placement | None,
) -> Call:
    inputs, outs = places[:input_count], places[input_count:]
    try:
        if choice("backend", backend, mode.BACKENDS) == "auto":
            backend = choice(mode.VARIABLE, policy.backend, mode.BACKENDS)
        request = build_request(kind, options, inputs, layout, outs, req, policy.direct)
        if backend == "check":
            from layoutkit.dispatch.checked import CheckedCall  # only now, to keep `import layoutkit` quick

            return CheckedCall(request, policy, options)
        return Call(request, backend, policy.traced)
    except (ValueError, TypeError, MemoryError, Unsupported) as error:
        if type(error) in (ValueError, TypeError, MemoryError, Unsupported, LayoutError):
            error.args = (f"{kind.name}: {error}",)
        raise


clear_plans = _prepare.cache_clear
threads.listeners.append(clear_plans)


def _freeze(value: Any) -> Any:
    """The value with every sequence in it as a tuple. Anything else unhashable becomes text, for the error."""
    if isinstance(value, np.ndarray) or (hasattr(value, "__array__") and not isinstance(value, np.generic)):
        value = value if isinstance(value, type) else np.asarray(value).tolist()
    if isinstance(value, list | tuple | range):
        return tuple([_freeze(item) for item in value])
    return value if isinstance(value, Hashable) else reprlib.repr(value)


def _checked_outs(call: Call, outs: Sequence[S | None]) -> Sequence[S | None]:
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
