"""The small cases of each operation: its examples, and random ones."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from random import Random

from layoutkit import tags
from layoutkit.cases.case import Case
from layoutkit.cases.table import OPERATIONS, Operation, row_of
from layoutkit.problems.base import words

COMMON_TAGS = ("abx", "axb", "aBx8b", "aBx16b")  # nchw, nhwc, nChw8c and nChw16c, at any rank
_WEIGHT_TAGS = ("abx", "abx", "xba", "ABx8b8a", "ABx16b16a", "ABx4b16a4b", "Abx16a")


def examples(operation: str | None = None) -> list[Case]:
    """The examples of one operation or of all, in plain layouts. The first of each is 2-D, with 19 channels.

    >>> lk.testing.examples("lrn")[0]
    Case('lrn', ((2, 19, 7, 6),), {'alpha': 0.5})
    """
    cases = []
    for row in OPERATIONS.values() if operation is None else [row_of(operation)]:
        forward = [Case((row.forward or row).name, *sketch) for sketch in row.examples]
        cases += [case.backward() for case in forward] if row.forward else forward
    return cases


def random_tag(rng: Random, rank: int) -> str:
    """Any order of the axes, with up to three blocks."""
    order = tuple(rng.sample(range(rank), rank))
    blocks = tuple((rng.randrange(rank), rng.choice([2, 3, 4, 8])) for _ in range(rng.randint(0, 3) if rank else 0))
    return tags.format_of(order, blocks).spell(tags.LETTERS)


def _valid_draw(rng: Random, row: Operation) -> Case:
    while True:
        with suppress(ValueError):  # such as a window that does not fit
            return Case(row.name, *row.draw(rng))


def random_case(rng: Random, operation: str) -> Case:
    """Small random geometry and options. Most layouts are the common ones, and some are mixed or strange."""
    row = row_of(operation)
    case = _valid_draw(rng, row.forward or row)
    if "residual" in case.input_names and rng.random() < 0.25:
        case = case.with_residual()
    case = (case.backward() if row.forward else case).in_layout(rng.choice(COMMON_TAGS), rng.choice(_WEIGHT_TAGS))

    def other(rank: int) -> str:
        return rng.choice(COMMON_TAGS) if rank > 1 and rng.random() < 0.6 else random_tag(rng, rank)

    inputs = zip(case.shapes, case.layouts, strict=True)
    layouts = [other(len(shape)) if shape and tag and rng.random() < 0.2 else tag for shape, tag in inputs]
    moved = operation == "reorder" or rng.random() < 0.2
    return replace(case, layouts=layouts, result_layout=other(len(case.problem.results[0].shape)) if moved else None)


def random_cases(count: int, seed: int = 0, operations: Sequence[str] = ()) -> Iterator[Case]:
    """Random cases of these operations, or of all, in turn. A larger `count` only adds to the end.

    >>> [case.operation for case in lk.testing.random_cases(3)]
    ['reorder', 'sum', 'concat']
    """
    names, rng = words(operations or OPERATIONS), Random(seed)
    return (random_case(rng, names[position % len(names)]) for position in range(count))
