"""The oneDNN backend, through ctypes. It never imports Numba."""

import ctypes
import os
import threading
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from layoutkit.errors import Unsupported
from layoutkit.onednn import convolution, movement, normalization, pointwise, pooling
from layoutkit.onednn.descriptors import FLOAT32, data_type
from layoutkit.onednn.loading import Availability, availability, library
from layoutkit.onednn.program import Program, refuse_beyond
from layoutkit.plan import Plan, Request
from layoutkit.problems import Problem

__all__ = ["Availability", "availability", "plan", "program_for"]

_MAPPINGS: dict[str, Callable[[Program[Any]], None]] = {
    "reorder": movement.reorder,
    "sum": movement.sum,
    "concat": movement.concat,
    "concat_backward": movement.concat_backward,
    "activation": pointwise.activation,
    "activation_backward": pointwise.activation_backward,
    "lrn": normalization.lrn,
    "lrn_backward": normalization.lrn_backward,
    "batch_norm": normalization.batch_norm,
    "batch_norm_backward": normalization.batch_norm_backward,
    "batch_norm_training": normalization.batch_norm_training,
    "batch_norm_training_backward": normalization.batch_norm_training_backward,
    **dict.fromkeys(("max_pool", "avg_pool"), pooling.pool),
    **dict.fromkeys(("max_pool_backward", "avg_pool_backward"), pooling.pool_backward),
    **dict.fromkeys(("conv", "deconv", "linear"), convolution.forward),
    **dict.fromkeys(("conv_backward", "deconv_backward", "linear_backward"), convolution.backward),
}
_COPIES = ("reorder", "concat", "concat_backward")
_MAX_ELEMENTS = 2**31 - 1  # oneDNN's arithmetic kernels count in 32 bits

# A fork waits for planning to end, since the child would inherit the lock of oneDNN's primitive cache.
_planning = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_planning.acquire, after_in_parent=_planning.release)
    os.register_at_fork(after_in_child=_planning._at_fork_reinit)  # type: ignore[attr-defined]


def plan(request: Request[Problem]) -> Plan:
    return program_for(request).finish()


def program_for(request: Request[Problem]) -> Program[Problem]:
    """The primitives that compute a request."""
    with _planning:
        dnnl, program = library(), Program(request)
        # An implementation, and the size of its scratchpad, are for the number of threads that it is made with.
        dnnl.with_threads(request.threads, _mapping_for(request))(program)
    return program


def _mapping_for(request: Request[Problem]) -> Callable[[Program[Any]], None]:
    problem = request.problem
    if problem.name not in _MAPPINGS:
        raise Unsupported(f"oneDNN has no mapping for {problem.name}")
    data_type(problem.dtype)
    if problem.name not in _COPIES:
        assert problem.dtype == FLOAT32
        operands = [*filter(None, request.inputs), *(target.placement for target in request.targets if target)]
        refuse_beyond(_MAX_ELEMENTS, "a tensor size", *(operand.layout.size for operand in operands))
        if problem.name.endswith("_backward") and not request.input(0).size:
            return _zero_gradients
    return _MAPPINGS[problem.name]


def _zero_gradients(program: Program[Problem]) -> None:
    """With an empty dy, every gradient is a sum of nothing."""

    def clear(position: int, nbytes: int, addresses: Sequence[int]) -> None:
        ctypes.memset(addresses[position], 0, nbytes)

    for position, target in enumerate(program.request.targets):
        if target is not None:
            result = target.placement.compact()
            program.steps.append(partial(clear, program.write(position, result).position, result.span[1]))
