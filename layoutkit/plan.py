"""The interface between the dispatcher and a backend: a request goes in, and a plan comes out."""

from collections.abc import Callable, Collection, Hashable, Mapping
from dataclasses import dataclass, field
from typing import Generic, NamedTuple, TypeVar

from layoutkit.placement import Placement
from layoutkit.problems import Problem

P = TypeVar("P", bound=Problem, covariant=True)


class Target(NamedTuple):
    """Where the caller wants one result."""

    placement: Placement
    add: bool = False  # accumulate into what is there
    free: bool = False  # `layout="any"`: the placement is a suggestion, and the plan's own becomes the result's


@dataclass(frozen=True)
class Request(Generic[P]):
    """A problem, and where its operands are. At least one target has elements, but an input may have none."""

    problem: P
    inputs: tuple[Placement | None, ...]  # None for an optional input that was left out
    targets: tuple[Target | None, ...]  # None for a result that is not wanted
    threads: int
    direct: bool = False  # `algorithm="auto"` means direct convolution, as it does in the parity tools

    def input(self, position: int) -> Placement:
        """An input that the problem requires."""
        placement = self.inputs[position]
        assert placement is not None
        return placement

    @property
    def target(self) -> Target:
        """The target of an operation that has one result."""
        target = self.targets[0]
        assert target is not None
        return target


class Packing(NamedTuple):
    """A form of an input that no layout describes, such as Winograd's transformed weights."""

    key: Hashable  # equal for packings that give the same bytes
    nbytes: int
    run: Callable[[int, int], None]  # (source address, packed address)


@dataclass(frozen=True)
class Plan:
    """How a backend will compute a request.

    A plan may want any operand elsewhere than it is: in a dense placement of the same size, at any shape. The
    dispatcher then copies to it or from it. `run` takes the address of each input and then of each result, with 0
    for one that is `None` here. It may be called from several threads at once. It writes every element of each
    result, zeroes the padding that a result owns, and touches nothing else.
    """

    run: Callable[..., None]
    inputs: tuple[Placement | None, ...]  # None for an input that `run` does not read
    results: tuple[Placement | None, ...]
    implementation: str
    adds: Collection[int] = ()  # results that `run` accumulates into; only where the target is used as it is
    in_place: Collection[int] = ()  # inputs that may be the very same elements as the first result
    reads_padding: bool = False  # the inputs' padding must be zero, so padded inputs are copied first
    packings: Mapping[int, Packing] = field(default_factory=dict)  # by input; applied after any copy
    objection: str | None = None  # why `auto` should pass this plan over
