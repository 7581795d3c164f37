"""The Numba backend."""

from importlib import import_module

from layoutkit.plan import Plan, Request
from layoutkit.problems import Problem

# The module of each operation, which has a function `plan_<operation>`. It is imported when first needed.
_MODULES = {
    "reorder": "movement.reorder",
    "sum": "movement.sum",
    "concat": "movement.concat",
    "lrn": "lrn",
    "activation": "activation",
    "batch_norm": "batch_norm",
    "batch_norm_training": "batch_norm",
    "max_pool": "pooling",
    "avg_pool": "pooling",
    "conv": "convolution",
    "deconv": "convolution",
    "linear": "convolution",
}


def plan(request: Request[Problem]) -> Plan:
    name = request.problem.name
    module = import_module(f"{__name__}.{_MODULES[name.removesuffix('_backward')]}")
    return getattr(module, f"plan_{name}")(request)


def advantage(request: Request[Problem]) -> str | None:
    """Why `auto` should use this backend even if oneDNN is present. docs/performance.md has the measurements."""
    if request.problem.name != "conv":
        return f"Numba is known to be as fast or faster at {request.problem.name}"
    return import_module(f"{__name__}.convolution.advantage").advantage(request)
