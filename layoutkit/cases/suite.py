"""Choosing cases from the words of a command line: operations, networks, tags, problem strings and whole cases."""

import difflib
import re
import reprlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import islice

from layoutkit.cases.case import Case
from layoutkit.cases.commands import read_case
from layoutkit.cases.generate import COMMON_TAGS, examples, random_cases
from layoutkit.cases.networks import NETWORKS, layers
from layoutkit.cases.table import OPERATIONS
from layoutkit.errors import LayoutError
from layoutkit.layout import Layout
from layoutkit.problems import Conv

_PROBLEM = re.compile(r"[0-9]|_?(mb|g|[io][cdhw])[0-9]")
_DRAWS_FOR_EACH = 50  # the rarest rank is about a tenth of the draws

# One of each kind of layer, with the layout that it is checked in.
_REAL_LAYERS = {
    "alexnet": {
        "conv1": "abx",
        "norm1": "aBx8b",
        "pool1": "aBx8b",
        "conv2": "aBx8b",
        "norm2": "abx",
        "conv3": "axb",
        "fc8": "abx",
    },
    "resnet18": {
        "conv1": "abx",
        "conv1.bn": "aBx16b",
        "maxpool": "aBx16b",
        "layer1.0.conv1": "aBx16b",
        "layer1.0.add": "aBx8b",
        "layer2.0.conv1": "aBx8b",
        "layer2.0.downsample": "axb",
        "avgpool": "axb",
    },
    "mobilenet": {"conv1.relu6": "axb", "dw2": "aBx16b", "pw2": "aBx16b", "dw3": "axb"},
}
_TRAINED = ("alexnet.norm1", "resnet18.maxpool", "resnet18.layer1.0.conv1", "mobilenet.dw3")  # also run backward


def select(words: Iterable[str], count: int | None = None, seed: int = 0, weights: str | None = None) -> list[Case]:
    """The cases that the words ask for, or `count` random ones. With no words: every operation, and real layers."""
    kinds: dict[str, list[str]] = {kind: [] for kind in ("operation", "network", "case", "problem", "tag")}
    for word in words:
        whole = word.strip()
        for part in [whole] if whole.startswith("Case(") else whole.replace(",", " ").split():
            kinds[_kind_of(part)].append(part)
    operations, networks, whole_cases, problems, tags = kinds.values()
    if weights is not None:
        if _kind_of(weights) != "tag":
            raise ValueError(f"the weights' layout must be a tag, such as OIhw8i8o, not {reprlib.repr(weights)}")
        tags = tags or list(COMMON_TAGS)

    cases = list(map(read_case, whole_cases))
    for text in problems:
        parsed = [Case.parse(text, operation) for operation in operations] or [Case.parse(text)]
        cases += _with_winograd(_placed(case, tag, weights) for case in parsed for tag in tags or _usual_tags(case))
    for network in networks:
        forward = layers(network)
        backward = [case.backward() for case in forward if f"{case.operation}_backward" in operations]
        chosen = [case for case in forward if not operations or case.operation in operations] + backward
        cases += _with_winograd(_in_layouts(chosen, tags or ["aBx16b"], weights))
    if count is not None:
        drawn = random_cases(count * _DRAWS_FOR_EACH, seed, operations)
        cases += islice(_in_layouts(drawn, tags, weights) if tags else drawn, count)
    elif not (whole_cases or problems or networks):
        small = [case for case in examples() if not operations or case.operation in operations]
        real = [case for case in _real_layers() if not operations or case.operation in operations]
        cases += _with_winograd(_in_layouts(small, tags or COMMON_TAGS, weights))
        cases += _with_winograd(_in_layouts(real, tags, weights) if tags else real)
    if not cases:
        raise ValueError("no case fits these operations, networks and layouts together")
    return cases


def _kind_of(word: str) -> str:
    if word in OPERATIONS or word in NETWORKS:
        return "operation" if word in OPERATIONS else "network"
    if word.startswith("Case(") or _PROBLEM.match(word):
        return "case" if word.startswith("Case(") else "problem"
    refusals = []
    for rank in range(1, 7):
        try:
            Layout(word, (1,) * rank)
            return "tag"
        except LayoutError as error:
            refusals.append(error)
    similar = difflib.get_close_matches(word.lower(), [*OPERATIONS, *NETWORKS], 1)
    raise ValueError(
        f"{reprlib.repr(word)} is not an operation, a network or a problem string such as mb1ic64ih56oc64kh3ph1"
        + (f"; did you mean {similar[0]}?" if similar else f", and as a layout: {refusals[3]}")
        + f"\noperations: {', '.join(OPERATIONS)}\nnetworks: {', '.join(NETWORKS)}"
    )


def _usual_tags(case: Case) -> Sequence[str]:
    return COMMON_TAGS if len(case.shapes[0] or ()) > 1 else ["a"]


def _placed(case: Case, tag: str, weights: str | None) -> Case:
    """A reorder goes from the layout to plain, and from plain to blocked, so that it always moves something."""
    case = case.in_layout(tag, weights)
    if case.operation != "reorder" or len(shape := case.problem.results[0].shape) < 2:
        return case
    return replace(case, result_layout="aBx8b" if Layout(tag, shape) == Layout(None, shape) else "abx")


def _in_layouts(cases: Iterable[Case], tags: Sequence[str], weights: str | None) -> Iterator[Case]:
    """Each case in each of the layouts that fit its rank."""
    for case in cases:
        for tag in tags:
            with suppress(LayoutError):
                yield _placed(case, tag, weights)


def _real_layers() -> Iterator[Case]:
    for network, chosen in _REAL_LAYERS.items():
        by_name = {case.name: case for case in layers(network)}
        for name, tag in chosen.items():
            case = by_name[f"{network}.{name}"].in_layout(tag)
            yield from [case, case.backward()] if case.name in _TRAINED else [case]


def _with_winograd(cases: Iterable[Case]) -> Iterator[Case]:
    """Each case, and again by Winograd's algorithm where that can serve."""
    for case in cases:
        yield case
        conv = getattr(case.problem, "forward", case.problem)
        if (
            isinstance(conv, Conv)
            and conv.groups == 1
            and [(w.kernel, w.stride, w.dilation) for w in conv.windows] == [(3, 1, 1)] * 2
        ):
            yield case.with_options(algorithm="winograd")
