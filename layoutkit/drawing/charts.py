"""Bars: where the time of some steps went, and where along each axis the errors are."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from layoutkit.drawing.panels import ALARM, HUES
from layoutkit.drawing.svg import GREY, Figure, box, text
from layoutkit.steps import Step
from layoutkit.wording import duration

_WIDTH, _LEFT, _LANE = 860, 76, 24  # in pixels
_MOST_SLICES = 300
_MOST_BARS, _BARS_WIDTH, _BARS_HEIGHT = 64, 192, 36


def timeline_figure(steps: Sequence[Step]) -> Figure:
    """The steps end to end, each as wide as its time, with the reorders in a lane of their own."""
    total = sum(step.seconds for step in steps)
    scale = (_WIDTH - _LEFT) / (total or 1)
    bodies = []
    for lane, name in enumerate(["operations", "reorders"]):
        bodies.append(text(_LEFT - 8, lane * (_LANE + 2) + 16, name, text_anchor="end", font_size=11))
        bodies.append(box(_LEFT, lane * (_LANE + 2), _WIDTH - _LEFT, _LANE, fill=GREY, opacity=0.12))
    x, together = float(_LEFT), -(-len(steps) // _MOST_SLICES) or 1
    for first in range(0, len(steps), together):
        some = steps[first : first + together]
        for lane in 0, 1:
            if chosen := [step for step in some if step.is_reorder == lane]:
                seconds = sum(step.seconds for step in chosen)
                what = f"{len(chosen)} of steps {first} to {first + len(some) - 1}"
                if together == 1:
                    what = f"{chosen[0].operation} {chosen[0].problem}, {chosen[0].layouts}"[:120]
                drawn = round(max(seconds * scale - 0.7, 0.7), 1)  # a hairline sets it apart, and none vanishes
                hover = f"{what}: {duration(seconds)}"
                bodies.append(box(round(x, 1), lane * (_LANE + 2), drawn, _LANE, hover, fill=HUES[lane]))
                x += seconds * scale
    bodies.append(text(_LEFT, 2 * _LANE + 16, "0", opacity=0.7))
    bodies.append(text(_WIDTH, 2 * _LANE + 16, duration(total), opacity=0.7, text_anchor="end"))
    return Figure(_WIDTH + 1, 2 * _LANE + 20, "".join(bodies))


def error_bars(wrong: NDArray[np.bool_], axis: int, name: str) -> Figure:
    """The share of wrong elements at each index of one axis."""
    size = wrong.shape[axis]
    counts = np.count_nonzero(wrong, axis=tuple(other for other in range(wrong.ndim) if other != axis))
    together = -(-size // _MOST_BARS)
    sums = np.add.reduceat(counts, range(0, size, together))
    rates = sums / np.diff([*range(0, size, together), size])  # the last bar may cover fewer indices
    step, bottom = _BARS_WIDTH / len(sums), 18 + _BARS_HEIGHT
    bodies = [
        text(0, 11, f"wrong elements along {name}", font_size=11),
        box(0, 18, _BARS_WIDTH, _BARS_HEIGHT, fill=GREY, opacity=0.12),
        text(0, bottom + 12, "0", opacity=0.7),
        text(_BARS_WIDTH, bottom + 12, str(size - 1), opacity=0.7, text_anchor="end"),
    ]
    for bar in np.flatnonzero(sums):
        first, last = bar * together, min((bar + 1) * together, size) - 1
        height = max(round(_BARS_HEIGHT * rates[bar] / rates.max()), 2)
        hover = f"{name}={first}{f' to {last}' if last > first else ''}: {sums[bar]:,} wrong"
        bodies.append(box(round(bar * step, 1), bottom - height, round(step - 0.5, 1), height, hover, fill=ALARM))
    return Figure(_BARS_WIDTH, bottom + 16, "".join(bodies))
