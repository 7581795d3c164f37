"""Racing a call of ours against a peer's, once the two are seen to agree."""

from collections.abc import Callable, Mapping
from statistics import geometric_mean
from typing import Any

import numpy as np
from reporting import report

from layoutkit import Tensor
from layoutkit.bench import race

Pair = tuple[Callable[[], Tensor], Callable[[], Any]]


def race_pairs(pairs: Mapping[str, Pair], peer: str, seconds: float, as_json: bool) -> None:
    """The peer gives the values in logical order, or else the physical array of our layout."""
    rows = []
    for name, (ours, theirs) in pairs.items():
        actual, expected = ours(), np.asarray(theirs())
        values = actual.numpy() if expected.shape == actual.shape else actual.buffer.reshape(expected.shape)
        np.testing.assert_allclose(values, expected, atol=1e-4 * np.abs(expected).max(), err_msg=name)
        mine, peers = race([ours, theirs], seconds)
        rows.append({"case": name, "layoutkit µs": 1e6 * mine, f"{peer} µs": 1e6 * peers, "ratio": peers / mine})
    ratios = [row["ratio"] for row in rows]
    report(rows, as_json, [peer], mean=geometric_mean(ratios), worst=min(ratios))
