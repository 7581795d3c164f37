"""The oneDNN backend."""

from layoutkit.errors import Unsupported
from layoutkit.plan import Plan, Request
from layoutkit.problems import Problem


def plan(request: Request[Problem]) -> Plan:
    raise Unsupported(f"oneDNN has no mapping for {request.problem.name}")
