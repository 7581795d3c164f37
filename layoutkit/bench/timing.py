"""Side-by-side timing on a noisy machine."""

import math
from collections.abc import Callable, Sequence
from time import perf_counter

_ROUNDS = 15
_FEWEST_ROUNDS = 4


def race(contenders: Sequence[Callable[[], object]], seconds: float) -> list[float]:
    """Each contender's seconds per call. They take turns for about `seconds` in all, and the best turn counts."""
    counts = []
    for contender in contenders:
        contender()  # compiles, plans and packs
        counts.append(max(1, int(seconds / len(contenders) / _ROUNDS / _turn(contender, 1))))
    best, deadline = [math.inf] * len(contenders), perf_counter() + seconds
    for turn in range(_ROUNDS):
        if turn >= _FEWEST_ROUNDS and perf_counter() > deadline:
            break
        for position, (contender, count) in enumerate(zip(contenders, counts, strict=True)):
            contender()  # takes the caches back from the one before
            best[position] = min(best[position], _turn(contender, count))
    return best


def _turn(contender: Callable[[], object], count: int) -> float:
    start = perf_counter()
    for _ in range(count):
        contender()
    return max(perf_counter() - start, 1e-9) / count
