"""Choosing a backend for a request, and telling the trace what it did."""

from collections.abc import Callable
from dataclasses import replace
from importlib import import_module
from time import perf_counter
from typing import NamedTuple

from layoutkit.dispatch import mode
from layoutkit.errors import Unsupported
from layoutkit.placement import Placement
from layoutkit.plan import Plan, Request
from layoutkit.problems import Problem
from layoutkit.steps import Step
from layoutkit.wording import dims

_MODULES = {"numba": "layoutkit.kernels", "onednn": "layoutkit.onednn"}  # imported at first use: Numba is slow to load


class Choice(NamedTuple):
    backend: str
    plan: Plan
    reason: str


def plan_on(backend: str, request: Request[Problem]) -> Plan:
    plan: Plan = import_module(_MODULES[backend]).plan(request)
    return plan


def choose(backend: str, request: Request[Problem]) -> Choice:
    """The named backend; or for `auto` oneDNN, unless either backend gives a reason for Numba."""
    if backend != "auto":
        return Choice(backend, plan_on(backend, request), "asked for by name")
    reason = import_module(_MODULES["numba"]).advantage(request)
    if reason is None:
        try:
            plan = plan_on("onednn", request)
        except Unsupported as refusal:
            reason = str(refusal)
        else:
            if plan.objection is None:
                return Choice("onednn", plan, "oneDNN is present, and Numba is not known to be faster here")
            reason = plan.objection
    return Choice("numba", plan_on("numba", request), reason)


def step_of(operation: str, choice: Choice) -> Step:
    """The step that running this plan makes, bar its time."""
    backend, plan, reason = choice
    inputs, outputs = ([p for p in placements if p is not None] for placements in (plan.inputs, plan.results))
    problem = " ".join(dims(placement.shape) for placement in inputs[:2])
    reads, writes = (tuple(map(Placement.describe, placements)) for placements in (inputs, outputs))
    return Step(operation, backend, plan.implementation, reads, writes, problem, 0.0, reason)


def announced(run: Callable[..., None], step: Step) -> Callable[..., None]:
    """The same function, timed and reported to the observers."""

    def timed(*addresses: int) -> None:
        start = perf_counter()
        run(*addresses)
        mode.announce(replace(step, seconds=perf_counter() - start))

    return timed
