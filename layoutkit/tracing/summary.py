"""Where the time of any number of steps went, and what looks wasteful, in bounded memory."""

from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TypeVar

from layoutkit.steps import Step
from layoutkit.wording import counted, duration

MOST_KEYS = 10_000  # in one tally; a log whose shapes keep changing has no end of them
_ROUND_TRIP_STEPS = 8  # steps have no addresses, so only a reorder that comes this soon is taken to undo another
_MOST_FINDINGS = 3  # of each kind

K = TypeVar("K")


@dataclass
class Cost:
    count: int = 0
    seconds: float = 0.0

    def add(self, seconds: float, count: int = 1) -> None:
        self.count += count
        self.seconds += seconds


class Tally(dict[K, Cost]):
    """Costs by key. Once it is full, the costs of new keys go to `overflow`."""

    def __init__(self) -> None:
        self.overflow = Cost()

    def add(self, key: K, seconds: float, count: int = 1) -> None:
        cost = self.get(key) or (self.setdefault(key, Cost()) if len(self) < MOST_KEYS else self.overflow)
        cost.add(seconds, count)

    def dearest(self) -> list[tuple[K, Cost]]:
        return sorted(self.items(), key=lambda item: -item[1].seconds)


class Summary:
    def __init__(self, steps: Iterable[Step] = ()) -> None:
        self.total, self.reorders, self.hidden = Cost(), Cost(), Cost()
        self.by_operation = Tally[tuple[str, ...]]()
        self.by_layout = Tally[tuple[str, ...]]()  # operation, implementation and layouts
        self.round_trips, self.repackings, self.fallbacks = (Tally[str]() for _ in range(3))
        self._recent: deque[Step | None] = deque(maxlen=_ROUND_TRIP_STEPS)  # the reorders not yet undone
        for step in steps:
            self.add(step)

    def add(self, step: Step) -> None:
        seconds, layouts = step.seconds, step.layouts
        self.total.add(seconds)
        self.by_operation.add((step.operation,), seconds)
        self.by_layout.add((step.operation, step.implementation, layouts), seconds)
        if step.backend == "onednn" and "ref" in step.implementation:
            self.fallbacks.add(f"{step.operation} of {step.problem} ran as {step.implementation} on {layouts}", seconds)
        if step.is_reorder:
            (self.hidden if step.hidden else self.reorders).add(seconds)
            if step.repacks_weights:
                self.repackings.add(f"weights of {step.problem} went {layouts}", seconds)
        changes_layout = step.is_reorder and step.inputs != step.outputs
        self._recent.append(step if changes_layout and not self._closes_round_trip(step) else None)

    def _closes_round_trip(self, back: Step) -> bool:
        for position, out in enumerate(self._recent):
            if out and out.outputs == back.inputs and out.inputs == back.outputs and out.problem == back.problem:
                self.round_trips.add(f"{out.problem} went {out.layouts} and back", out.seconds + back.seconds)
                self._recent[position] = None
                return True
        return False

    def share(self, seconds: float) -> str:
        return f"{seconds / self.total.seconds if self.total.seconds else 0:.1%}"

    def headline(self) -> str:
        if not self.total.count:
            return "No steps"
        parts = [f"{counted(self.total.count, 'step')} in {duration(self.total.seconds)}"]
        for noun, cost in ("reorder", self.reorders), ("hidden reorder", self.hidden):
            if cost.count:
                parts.append(f"{counted(cost.count, noun)} took {self.share(cost.seconds)}")
        return "; ".join(parts)

    def findings(self) -> dict[str, list[str]]:
        """For each kind of waste that was seen, its advice and its dearest instances."""
        kinds = [
            ("Round trips. Keep one layout from one operation to the next.", self.round_trips, 1),
            ("Weights reordered again and again. If they are the same ones, keep them packed.", self.repackings, 2),
            ("Slow reference code. Another layout or size may have a fast kernel.", self.fallbacks, 1),
        ]
        findings = {}
        for advice, tally, least in kinds:
            if found := [(what, cost) for what, cost in tally.dearest() if cost.count >= least]:
                lines = [f"{what}: {self._cost_text(cost)}" for what, cost in found[:_MOST_FINDINGS]]
                if rest := [cost for _, cost in found[_MOST_FINDINGS:]]:
                    together = Cost(sum(cost.count for cost in rest), sum(cost.seconds for cost in rest))
                    lines.append(f"and {len(rest):,} more: {self._cost_text(together)}")
                findings[advice] = lines
        return findings

    def _cost_text(self, cost: Cost) -> str:
        return f"{counted(cost.count, 'time')}, {duration(cost.seconds)} ({self.share(cost.seconds)})"
