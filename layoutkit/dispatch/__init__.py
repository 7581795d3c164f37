"""The one road from a public function to a backend: the plan cache, `out`, `req` and overlap, for every operation."""

import reprlib
from collections.abc import Hashable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from layoutkit import threads
from layoutkit.arrays import placement_of
from layoutkit.dispatch import mode
from layoutkit.dispatch.call import Call
from layoutkit.dispatch.operands import as_inputs, as_out, checked_outs
from layoutkit.dispatch.request import build_request
from layoutkit.errors import Unsupported, naming
from layoutkit.layout import Layout
from layoutkit.memory import address_of
from layoutkit.placement import Placement
from layoutkit.problems import Problem
from layoutkit.problems.base import choice
from layoutkit.storage import S

CACHED_CALLS = 512  # several networks' worth; an evicted plan frees its handles and tables

_PLAIN = frozenset([int, float, bool, str, type(None)])
_current_mode = mode.current.get


def run(
    wrap: type[S],
    kind: type[Problem],
    options: tuple[Any, ...],
    inputs: Sequence[Any],
    layout: object = None,
    out: Any = None,
    req: object = "write",
    backend: str = "auto",
) -> Any:
    """Run one operation on arguments as the user gave them. New results are of class `wrap`."""
    # Plain loops, since this function is most of the cost of a small call.
    places: list[Placement | None] = []
    addresses = []
    for x in inputs:
        if x is None:
            places.append(None)
            addresses.append(0)
        elif isinstance(x, wrap):
            places.append(x.placement)
            addresses.append(x.address)
        elif type(x) is np.ndarray and (place := placement_of(x.shape, x.strides, x.dtype)) and x.flags.aligned:
            places.append(place)
            addresses.append(address_of(x))
        else:
            return run(wrap, kind, options, as_inputs(kind, inputs, wrap), layout, out, req, backend)
    outs: Sequence[Any] = ()
    if type(out) is wrap:
        outs = (out,)
        places.append(out.placement)
    elif out is not None:
        outs = out if type(out) is tuple else (out,)
        for y in outs:
            if y is not None and not isinstance(y, wrap):
                return _run_into_arrays(wrap, kind, options, inputs, layout, out, req, backend)
            places.append(None if y is None else y.placement)

    names = None if layout is None or type(layout) is str else _axis_names(layout)
    policy = _current_mode().policy
    try:
        call = _prepare(kind, options, layout, names, req, backend, policy, len(inputs), *places)
    except (TypeError, ValueError):  # a list or an array among the options must be a tuple; a real fault comes again
        call = None
    if call is None:
        options, layout, req, backend = _freeze((options, layout, req, backend))
        call = _prepare(kind, options, layout, names, req, backend, policy, len(inputs), *places)

    if call.short_result is not None:
        result = call.short(call.short_result, inputs, addresses, outs[0] if outs else None, wrap)
        if result is not None:
            return result
    if np.ndarray in map(type, inputs):
        inputs = as_inputs(kind, inputs, wrap)
    if outs:
        outs = checked_outs(call, outs)
        if endangered := call.endangered(inputs, outs):
            inputs = [call.snapshot(i, x) if i in endangered else x for i, x in enumerate(inputs)]
            return run(wrap, kind, options, inputs, layout, out, req, backend)
    results = call(inputs, outs, wrap)
    return results[0] if kind.single else tuple(results)


def _run_into_arrays(
    wrap: type[S], kind: type[Problem], options: Any, inputs: Any, layout: object, out: Any, req: object, backend: str
) -> Any:
    """The same, where `out` is or holds an array."""
    if not isinstance(out, tuple | list):
        storage, array = as_out(kind, out, wrap)
        if array is None:
            return run(wrap, kind, options, inputs, layout, storage, req, backend)
        out = (out,)
    pairs = [as_out(kind, entry, wrap) for entry in out]
    results = run(wrap, kind, options, inputs, layout, tuple([storage for storage, _ in pairs]), req, backend)
    for (_, array), result in zip(pairs, [results] if kind.single else results, strict=False):
        if array is not None and result is not None:
            array[...], result.writable = result.gather(), False
    return results


@lru_cache(CACHED_CALLS)
def _prepare(
    kind: type[Problem],
    options: tuple[Any, ...],
    layout: object,
    axis_names: object,  # only for the cache's key: layouts with other names are equal, but a result shows its own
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
        raise naming(kind.name, error) from None


clear_plans = _prepare.cache_clear
threads.listeners.append(clear_plans)


def _freeze(value: Any) -> Any:
    """The value with every sequence in it as a tuple. Anything else unhashable becomes text, for the error."""
    if type(value) in _PLAIN:
        return value
    if isinstance(value, (list, tuple, range)):
        return tuple(map(_freeze, value))
    if hasattr(value, "__array__") and not isinstance(value, np.generic | type):
        return _freeze(np.asarray(value).tolist())
    return value if isinstance(value, Hashable) else reprlib.repr(value)


def _axis_names(layout: object) -> object:
    if isinstance(layout, Layout):
        return layout.format.axis_names
    return tuple(map(_axis_names, layout)) if isinstance(layout, tuple | list) else None
