"""Recognising the marks that the usual faults leave on a result."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np

from layoutkit.comparison.search import find_layouts
from layoutkit.comparison.tolerance import close, sizes
from layoutkit.comparison.values import POISON, Array, is_float, widened
from layoutkit.layout import Layout
from layoutkit.storage import Storage

_CHANCE = 0.05  # a region is named only if scattered errors would rarely all fall in it
_WIDEST_BORDER = 3
_USUAL_BLOCKS = (8, 16)


@dataclass(frozen=True)
class Evidence:
    """A comparison with at least one wrong element. The arrays have the logical shape."""

    storage: Storage  # of the actual values
    actual: Array
    expected: Array
    allowed: Array
    wrong: Array
    layouts: Sequence[Layout]  # the actual one, then any others whose blocks the kernel may have worked in
    sides: tuple[str, str]

    def describe(self) -> list[str]:
        """Each pattern that fits. One that explains every value makes any other beside the point."""
        with np.errstate(all="ignore"):
            if self.wrong.sum() > 1 and (whole := self._other_layout() or self._shift()):
                return [whole]
            return [*self._places(), *self._values()]

    def _other_layout(self) -> str | None:
        if not self.storage.placement.dense:
            return None
        found = find_layouts(self.storage.memory(), self.expected, self.allowed)
        if not found:
            return None
        mine = self.layouts[0].format
        theirs = found[0].format.spell(mine.axis_names)
        return f"the right values in another layout: the memory is {theirs}, but is labelled {self.layouts[0].name}"

    def _shift(self) -> str | None:
        shape = self.expected.shape
        if not 3 <= len(shape) <= 5:
            return None
        cuts = {0: slice(None), 1: slice(1, None), -1: slice(-1)}
        for shift in sorted(product(*[(0, 1, -1) if size > 2 else (0,) for size in shape[2:]]), key=np.count_nonzero):
            here, there = (tuple(cuts[sign * step] for step in (0, 0, *shift)) for sign in (1, -1))
            if self.wrong[here].mean() > 0.25 and close(self.actual[here], self.expected[there], self.allowed[there]):
                moves = " and ".join(f"{step:+} along {self._name(axis)}" for axis, step in enumerate(shift, 2) if step)
                return f"the right values, shifted by {moves}: the padding or an index is off by one"
        return None

    def _name(self, axis: int) -> str:
        return self.layouts[0].format.axis_names[axis]

    def _telling(self, share: float) -> bool:
        return bool(share < 1 and share ** self.wrong.sum() < _CHANCE and self.wrong.sum() > 1)

    def _places(self) -> Iterator[str]:
        border = self._border()
        for axis, size in enumerate(self.wrong.shape):
            hit = np.flatnonzero(self.wrong.any(tuple(other for other in range(self.wrong.ndim) if other != axis)))
            first, last = int(hit[0]), int(hit[-1])
            one, many = ("channel", "channels") if self._name(axis) == "c" else (f"{self._name(axis)} =",) * 2
            span = f"{one} {first}" if first == last else f"{many} {first} to {last}"
            block = self._partial_block(axis, first, last)
            if block and self._telling(size % block / size):
                yield f"only the last partial block of {block} is wrong, at {span}: check how the tail is handled"
            elif hit.size == last - first + 1 and self._telling(hit.size / size):
                yield f"only {span} {'is' if first == last else 'are'} wrong"
        if border:
            yield f"only the border is wrong, {border} deep: check the padding and the bounds of the window"

    def _partial_block(self, axis: int, first: int, last: int) -> int | None:
        """The size of a block whose tail holds these indices. Plain data may have been through a blocked kernel."""
        size = self.wrong.shape[axis]
        for layout in self.layouts:
            block = layout.format.block_size(axis) if len(layout.shape) == self.wrong.ndim else 1
            if block > 1 and first >= size - size % block and (first < last or size % block == 1):
                return block
        usual = _USUAL_BLOCKS if self._name(axis) in "coi" and not self.layouts[0].blocks else ()
        return next((block for block in usual if (first, last) == (size - size % block, size - 1)), None)

    def _border(self) -> int | None:
        for depth in range(1, _WIDEST_BORDER + 1) if self.wrong.ndim > 2 else ():
            inner = self.wrong[(..., *(slice(depth, -depth) if n > 1 else slice(1) for n in self.wrong.shape[2:]))]
            if not inner.any():
                pixels = self.wrong.any((0, 1)).sum()
                return depth if pixels > 1 and self._telling(1 - inner.size / self.wrong.size) else None
        return None

    def _values(self) -> Iterator[str]:
        raw = self.actual[self.wrong]
        actual, expected = widened(raw), widened(self.expected[self.wrong])
        if is_float(raw.dtype) and (raw.view(np.uint8) == POISON).all():
            yield "the wrong elements were never written"
        elif not actual.any():
            yield "the wrong elements are all zero"
        elif ratio := _common_ratio(actual, expected, self.allowed[self.wrong]):
            yield f"the wrong elements are {ratio:.6g} times the right ones"
        else:
            for name, test in ("NaN", np.isnan), ("infinity", np.isinf):
                for side, one, other in zip(self.sides, (actual, expected), (expected, actual), strict=True):
                    if count := np.sum(test(one) & ~test(other)):
                        yield f"only {side} has {name}, in {count:,} of them"


def _common_ratio(actual: Array, expected: Array, allowed: Array) -> float | None:
    largest = sizes(expected).argmax()
    ratio = actual[largest] / expected[largest]
    return ratio if actual.size > 3 and np.isfinite(ratio) and close(actual / ratio, expected, 2 * allowed) else None
