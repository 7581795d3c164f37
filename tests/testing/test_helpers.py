import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import Phase, find, given, settings

import layoutkit as lk
from layoutkit.cases import Case, random_cases
from layoutkit.testing import assert_close, check_cases, sweep, variants
from tests import reference
from tests.support import normal

X = normal(2, 19, 3, 4)


@pytest.mark.parametrize("x", variants(X))
def test_a_variant_holds_the_values_and_names_its_test(x, request):
    assert np.array_equal(x.gather(), X)
    assert request.node.name.endswith(f"[{x.id}]")
    assert np.isnan(x.memory()).any() == any(kind in x.id for kind in ("view", "dirty", "gapped"))


@pytest.mark.parametrize("shape", [(), (5,), (0, 3), (3, 9), (1, 2, 3, 2, 2)])
def test_variants_of_any_rank_have_their_own_names_and_memory(shape):
    values = np.random.default_rng(0).integers(0, 99, shape, "int8")
    found = variants(values)
    assert len({x.id for x in found}) == len(found) > 0
    for x in found:
        assert np.array_equal(x.gather(), values)
        assert not np.shares_memory(x.memory(), values)


def test_assert_close_raises_an_assertion_error_with_the_report():
    assert_close(X, X.astype("float64"))
    with pytest.raises(AssertionError, match="differ in 456 of 456") as caught:
        assert_close(X + 1, X)
    assert caught.value.report.max_error == pytest.approx(1)


@given(lk.testing.tensors((2, 5, 3), dtype="float64"))
def test_drawn_tensors_are_as_asked(x):
    assert (x.shape, x.dtype) == ((2, 5, 3), "float64")
    assert np.isfinite(x.gather()).all()


def test_the_strategies_reach_views_and_double_blocks():
    unshrunk = settings(phases=[Phase.generate], max_examples=200)
    view = find(lk.testing.tensors(layout="nChw8c"), lambda x: not x.placement.dense, settings=unshrunk)
    assert view.layout.name == "nChw8c"
    assert find(lk.testing.layouts(), lambda layout: len(layout.blocks) > 1, settings=unshrunk).blocks


def test_the_helpers_need_neither_pytest_nor_hypothesis():
    script = "import sys, layoutkit.testing; sys.exit(bool({'pytest', 'hypothesis', 'numba'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


def numpy_conv(x, w, bias, padding, out=None, req="write"):
    y = reference.conv(x.gather(), w.gather(), bias.gather(), padding=padding).astype("float32")
    if out is None:
        return y
    out[...] = y + out.gather() if req == "add" else y
    return out


def relu_of_whole_blocks(x, kind):
    y = np.maximum(x.gather(), 0)
    if x.shape[1] > 8:
        y[:, x.shape[1] // 8 * 8 :] = 0
    return y


def test_a_sound_function_passes_the_sweep():
    report = sweep(numpy_conv, lk.conv, "nChw8c", weights="OIhw8i8o", reqs=["write", "add"])
    assert report.ok
    assert report.summary.startswith("all 98 cases agree")


def reads_weights_swapped(x, w, *others, **keywords):
    return numpy_conv(x, lk.from_buffer(w.buffer, "OIhw8o8i", w.shape), *others, **keywords)


@pytest.mark.parametrize(
    ("function", "operation", "keywords", "finding", "smallest"),
    [
        (relu_of_whole_blocks, "activation", {"kind": "relu"}, "last partial block of 8", "(2, 9, 5, 4)"),
        (reads_weights_swapped, "conv", {"weights": "OIhw8i8o"}, "reads w as OIhw8o8i", "(2, 2, 5, 4), (2, 2, 3, 3)"),
        (
            lambda *xs, req, **keywords: numpy_conv(*xs, **keywords),
            "conv",
            {"reqs": ["add"]},
            "'add' is ignored",
            "(2, 1,",
        ),
        (lambda x: x.buffer.reshape(x.shape), "reorder", {}, "the function raised ValueError", "(2, 1, 5, 4)"),
        (lambda xs: lk.sum(xs, out=xs[1]), "sum", {}, "changed its input xs[1]", "(2, 1, 5, 4)"),
        (lambda x, alpha: None, "lrn", {}, "must return y", "(2, 1, 5, 4)"),
    ],
)
def test_the_sweep_reports_the_smallest_failing_case(function, operation, keywords, finding, smallest):
    with pytest.raises(lk.Mismatch) as caught:
        sweep(function, operation, "nChw8c", **keywords)
    assert finding in str(caught.value)
    assert f"the smallest case that fails is Case('{operation}', ({smallest}" in str(caught.value)


def test_the_sweep_takes_cases_and_never_passes_on_none():
    assert sweep(numpy_conv, [Case.parse("mb1ic5ih9oc3kh5ph2")]).summary.startswith("all 1 cases")
    with pytest.raises(ValueError, match="no cases"):
        sweep(numpy_conv, [])


@pytest.fixture(scope="module", params=["threads", "dask"])
def executor(request):
    if request.param == "threads":
        with ThreadPoolExecutor(2) as pool:
            yield pool
        return
    from distributed import Client, LocalCluster

    loopback = {"host": "127.0.0.1", "dashboard_address": None, "worker_dashboard_address": None}
    quiet = {"scheduler_kwargs": {"dashboard": False, "dashboard_address": "127.0.0.1:0"}}
    with LocalCluster(n_workers=2, threads_per_worker=1, **loopback, **quiet) as cluster, Client(cluster) as client:
        yield client.get_executor()


def test_an_executor_gives_the_same_reports_as_a_serial_run(executor):
    cases = list(random_cases(12, operations=["sum", "lrn"]))
    assert list(check_cases(cases, executor=executor)) == list(check_cases(cases))

    def relu_of_nine_channels_at_most(x, kind):  # a local function travels by value, as one from a notebook does
        return x.gather().clip(0) * (np.arange(x.shape[1]) < 9)[:, None, None]

    reports = []
    for where in None, executor:
        with pytest.raises(lk.Mismatch, match="only channel 9 is wrong") as caught:
            sweep(relu_of_nine_channels_at_most, "activation", "nChw8c", kind="relu", executor=where)
        reports.append(caught.value.report)
    assert reports[0] == reports[1]


def test_one_word_or_case_serves_for_a_list_of_them():
    (case,) = lk.testing.random_cases(1, operations="sum")
    assert "all 1 cases agree" in lk.testing.sweep(lk.sum, case, reqs="add").summary
