"""One executed operation, as a trace or a oneDNN log records it."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Step:
    operation: str
    backend: str
    implementation: str
    inputs: tuple[str, ...]  # the layout of each
    outputs: tuple[str, ...]
    problem: str  # the sizes, in short
    seconds: float
    reason: str = ""  # why this backend ran the operation, or why a hidden reorder was needed
    hidden: bool = False  # a copy that the caller did not ask for

    @property
    def layouts(self) -> str:
        return f"{', '.join(self.inputs)} → {', '.join(self.outputs)}"

    @property
    def is_reorder(self) -> bool:
        return self.operation == "reorder"

    @property
    def repacks_weights(self) -> bool:
        """Whether this is a reorder of weights whose result is not known to be kept."""
        return self.hidden and self.reason.startswith("w is ")


def duration(seconds: float) -> str:
    """A time to three digits, in a unit that suits it."""
    if seconds >= 0.9995:
        return f"{seconds:.3g} s" if seconds < 999 else f"{seconds:,.0f} s"
    return f"{seconds * 1e3:.3g} ms" if seconds >= 0.9995e-3 else f"{seconds * 1e6:.3g} µs"
