from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import layoutkit as lk
from layoutkit.steps import Step
from layoutkit.tracing import Steps, Summary
from layoutkit.tracing.summary import MOST_KEYS
from layoutkit.wording import duration

X = np.ones((1, 16, 4, 4), "float32")


def reorder(source, destination, problem="1x8", seconds=1.0):
    return Step("reorder", "onednn", "jit", (source,), (destination,), problem, seconds)


def test_a_trace_records_the_block_and_nothing_else(backend):
    lk.reorder(X, "nhwc", backend=backend)
    with lk.trace() as outer:
        lk.reorder(X, "nhwc", backend=backend)
        with lk.trace() as inner, ThreadPoolExecutor(1) as pool:
            lk.reorder(X, "nChw8c", backend=backend)
            pool.submit(lk.reorder, X, backend=backend).result()
    lk.reorder(X, "nhwc", backend=backend)
    assert [step.layouts for step in outer] == ["nchw → nhwc", "nchw → nChw8c"]
    [step] = inner
    assert (step.backend, step.problem, step.hidden) == (backend, "1x16x4x4", False)
    assert step.seconds > 0 and step.implementation


def test_a_trace_keeps_its_steps_after_an_error():
    with pytest.raises(lk.LayoutError), lk.trace() as steps:
        lk.reorder(X, "nhwc")
        lk.reorder(X, "nChw")
    assert len(steps) == 1


@pytest.mark.parametrize("wrap", [lk.tensor, lk.constant])
def test_weights_are_flagged_unless_they_are_constant(backend, wrap):
    x, layers = lk.tensor(X, "nChw8c"), [wrap(np.ones((16, 16, 3, 3), "float32")) for _ in range(2)]
    with lk.trace() as steps:
        for w in layers * 2:
            lk.conv(x, w, padding=1, algorithm="direct", backend=backend)
    repacked = [step for step in steps if step.hidden and step.problem.endswith("16x16x3x3")]
    assert len(repacked) == (2 if wrap is lk.constant else 4)
    assert ("again and again" in repr(steps)) == (wrap is lk.tensor)
    assert repacked[0].reason in steps._repr_html_()


def test_shares_and_round_trips():
    conv = Step("conv", "onednn", "gemm:ref", ("nchw",), ("nchw",), "1x8", 6.0)
    summary = Summary([reorder("a", "b"), conv, reorder("b", "a", "2x8"), reorder("b", "a"), reorder("b", "a")])
    assert summary.headline() == "5 steps in 10 s; 4 reorders took 40.0%"
    assert list(summary.findings().values()) == [
        ["1x8 went a → b and back: 1 time, 2 s (20.0%)"],
        ["conv of 1x8 ran as gemm:ref on nchw → nchw: 1 time, 6 s (60.0%)"],
    ]


def test_copies_and_distant_reorders_are_no_round_trips():
    assert not Summary([reorder("a", "b"), *[reorder("c", "c")] * 8, reorder("b", "a")]).findings()


def test_a_summary_stays_bounded_and_loses_no_time():
    steps = Steps(reorder(str(number), "b") for number in range(MOST_KEYS + 5))
    assert len(Summary(steps).by_layout) == MOST_KEYS
    assert f"{MOST_KEYS + 5 - 15:,}" in next(line for line in repr(steps).splitlines() if "all others" in line)


def test_text_stays_text():
    steps = Steps([Step("[/b]<i>", "onednn", "ref<script>", ("<i>",), ("&",), "<i>", 0.0)])
    assert "[/b]<i>" in repr(steps)
    assert "<i>" not in steps._repr_html_() and "<script>" not in steps._repr_html_()


def test_an_empty_trace_shows_itself():
    assert repr(Steps()) == "No steps" and "No steps" in Steps()._repr_html_()


def test_durations():
    assert list(map(duration, [0, 1.234e-5, 0.99999e-3, 0.25, 0.99999, 1234.5])) == [
        *("0 µs", "12.3 µs", "1 ms", "250 ms", "1 s", "1,234 s")
    ]
