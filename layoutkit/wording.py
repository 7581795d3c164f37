"""Counts, times and shapes as text."""

from collections.abc import Iterable


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def duration(seconds: float) -> str:
    """A time to three digits, in a unit that suits it."""
    if seconds >= 0.9995:
        return f"{seconds:.3g} s" if seconds < 999 else f"{seconds:,.0f} s"
    return f"{seconds * 1e3:.3g} ms" if seconds >= 0.9995e-3 else f"{seconds * 1e6:.3g} µs"


def dims(shape: Iterable[int]) -> str:
    """A shape as oneDNN's logs write it: `2x19x8x8`."""
    return "x".join(map(str, shape))
