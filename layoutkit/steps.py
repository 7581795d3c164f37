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
    repacks_weights: bool = False  # a reorder of weights whose result is not known to be kept

    @property
    def layouts(self) -> str:
        return f"{', '.join(self.inputs)} → {', '.join(self.outputs)}"

    @property
    def is_reorder(self) -> bool:
        return self.operation == "reorder"
