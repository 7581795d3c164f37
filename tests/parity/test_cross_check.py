import numpy as np
import pytest

import layoutkit as lk
from layoutkit.cases import examples, random_cases
from layoutkit.onednn import availability
from layoutkit.parity import Unchecked, check_cases
from tests import reference, support
from tests.support import normal, stored

pytestmark = pytest.mark.onednn

X, W = normal(2, 19, 7, 6), normal(19, 19, 3, 3)


def block(x, w):
    return {"y": lk.max_pool(lk.conv(x, w, padding=1, activation="relu") + x, 2).numpy(), "same": None}


def test_a_function_of_several_operations_agrees():
    report = lk.cross_check(block, stored(X, "nChw8c"), w=W)
    assert report.ok
    assert 0 < report.max_error < 1e-4
    assert "each of its 3 operations agrees" in str(report)


@pytest.mark.parametrize(("tolerance", "agrees"), [({}, True), ({"atol": 0}, False)])
def test_a_given_tolerance_replaces_the_default(tolerance, agrees):
    scales = iter([1, 1 + 2**-22])
    assert lk.cross_check(lambda x: lk.sum([x], [next(scales)]), X, **tolerance).ok == agrees


def test_the_whole_runs_are_compared_too():
    scales = iter([1, 2])
    report = lk.cross_check(lambda x: lk.sum([x], [next(scales)]), X)
    assert report.summary.startswith("the function's result: numba and onednn differ")


@pytest.mark.parametrize("req", ["write", "add"])
def test_the_callers_tensors_are_left_as_they_were(req):
    x, parent, closed_over, array = (
        stored(X, "nChw8c"),
        stored(normal(2, 25, 7, 6), "nChw8c"),
        stored(X, "nhwc"),
        X.astype(">f4"),
    )

    def writes_everywhere(x, out, array):
        array += 1
        x += array
        lk.sum([x], out=closed_over, req=req)
        return lk.conv(closed_over, W, padding=1, out=out, req=req)

    memories = x.buffer, parent.buffer, closed_over.buffer, array
    before = [memory.tobytes() for memory in memories]
    assert lk.cross_check(lk.sum, [x, x], out=x, req=req)
    assert lk.cross_check(writes_everywhere, x, parent[:, 3:22], array=array)
    with pytest.raises(ZeroDivisionError):
        lk.cross_check(lambda: (lk.sum([x, x], out=x, req=req), 1 / 0))
    assert [memory.tobytes() for memory in memories] == before


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda x: lk.lrn(x.astype("float64")), "float64"),
        (lambda x: lk.lrn(x, backend="numba"), "runs it on numba by name"),
        (lambda x: lk.lrn(lk.lrn(x), size=(0, 1)), "operation 2 of 2, of which 1 agree"),
        (lambda x: lk.reorder(stored(x, "nChw8c")[:, 3:13]), "only Numba ran"),
        (lambda x: lk.reorder(x, "nhwc", backend="numba"), "runs it on numba by name"),
        (np.tanh, "ran no layoutkit operation"),
    ],
)
def test_one_backend_alone_is_never_agreement(function, cause):
    report = lk.cross_check(function, X)
    assert (report.ok, report.status) == (False, "unchecked")
    assert cause in str(report)


def test_the_report_says_when_numba_copied_a_view_for_onednn():
    report = lk.cross_check(lk.lrn, stored(X, "nChw8c")[:, 3:13])
    assert report.ok
    assert "Numba copies it" in str(report)


@pytest.mark.parametrize(
    ("function", "option", "difference"),
    [(lk.activation, "relu", "oneDNN's relu treats NaN"), (lk.max_pool, 2, "oneDNN's max pool ignores NaN")],
)
def test_a_known_difference_is_named(function, option, difference):
    x = X.copy()
    x[0, 0, 0, 0] = np.nan
    report = lk.cross_check(function, x, option)
    assert (report.status, report.wrong_count) == ("mismatch", 1)
    assert f"a known difference: {difference}" in str(report)


def test_adding_a_saturated_value_is_a_known_difference():
    x, out = np.full((1, 4), -200, "float32"), np.full((1, 4), 100, "int8")
    report = lk.cross_check(lk.reorder, x, out=out, req="add")
    assert "numba has -28 and onednn has -100" in str(report)
    assert "oneDNN rounds and saturates only the total" in str(report)


def test_float64_finds_the_drift_in_onednns_statistics():
    if not str(availability().version).startswith("3.2."):
        pytest.skip("only oneDNN 3.2 is known to drift on this input")
    report = lk.cross_check(lk.batch_norm_training, normal(8, 2, 200, 200) + np.float32(1e4))
    assert "float64 says that onednn is off" in str(report)
    assert "oneDNN's batch statistics drift" in str(report)


def test_cancellation_and_fill_values_raise_no_false_alarm():
    zero_mean = W - W.mean((1, 2, 3), keepdims=True)
    assert lk.cross_check(lk.conv, X + np.float32(1e4), zero_mean)
    assert lk.cross_check(lk.conv, np.where(X > 2, np.float32(1e20), X), W)
    assert lk.cross_check(lk.sum, [X * 1e6, X, X * 1e6], [0.3, 1, -0.3])


def test_sums_of_one_sign_raise_no_false_alarm():
    x = normal(8, 16, 56, 56).clip(0)
    assert lk.cross_check(lk.batch_norm_training, x)
    assert lk.cross_check(lk.batch_norm_training_backward, np.full_like(x, 0.1), x)
    assert lk.cross_check(lk.avg_pool, np.full_like(x, 0.1), 56)
    assert lk.cross_check(lk.lrn, x * 1000)


@pytest.mark.parametrize("kind", ["sigmoid", "tanh", "softplus", "gelu", "silu"])
def test_the_tails_of_an_activation_raise_no_false_alarm(kind):
    x = np.linspace(-120, 120, 100_001, dtype="float32")[None]
    assert lk.cross_check(lk.activation, x, kind)
    assert lk.cross_check(lk.activation_backward, np.ones_like(x), x, kind)


def test_auto_means_direct_convolution_and_winograd_can_be_named():
    x, w = np.rint(normal(1, 64, 28, 28)), np.rint(normal(64, 64, 3, 3))
    assert lk.cross_check(lk.conv, x, w, padding=1, atol=0)
    report = lk.cross_check(lk.conv, x, w, padding=1, algorithm="winograd")
    assert report.ok
    assert report.max_error > 0


def test_check_mode_delivers_the_results_of_an_unchanged_program():
    x, parent = stored(X, "nChw8c"), stored(np.ones((2, 25, 7, 6), "float32"), "nChw8c", 0)
    with lk.use_backend("check"), lk.trace() as steps:
        lk.conv(x, W, padding=1, out=x)
        lk.sum([x], out=parent[:, 3:22], req="add")
        dx, dw, _ = lk.conv_backward(X, X, W, padding=1, req=("null", "write", "write"))
    y = reference.conv(X, W, padding=1)
    support.assert_close(x, y)
    support.assert_close(parent, np.pad(y, [(0, 0), (3, 3), (0, 0), (0, 0)]) + 1)
    support.assert_close(dw, reference.conv_backward(X, X, W, padding=1)[1])
    assert dx is None
    assert [(step.backend, step.reason[:3]) for step in steps] == [("check", "ok:")] * 3


def test_check_mode_warns_of_what_it_could_not_check():
    with pytest.warns(Unchecked, match="unchecked lrn: only Numba ran, because .*float64") as caught:
        y = lk.lrn(X.astype("float64"), backend="check")
    assert caught[0].filename == __file__
    support.assert_close(y, reference.lrn(X))


@pytest.mark.parametrize(
    ("cases", "req"),
    [([case for case in examples() if "dtype" not in case.options], "add"), (list(random_cases(220, seed=1)), "write")],
    ids=["examples", "random"],
)
def test_no_false_alarm(cases, req):
    outcomes = list(check_cases(cases, req=req))
    assert [outcome.reason for outcome in outcomes if outcome.status == "mismatch"] == []
    assert sum(outcome.status == "ok" for outcome in outcomes) > 0.9 * len(cases)


def test_a_byte_swapped_out_is_left_as_it_was():
    out = np.zeros(4, ">f4")
    assert lk.cross_check(lk.sum, [np.ones(4, "float32")], out=out).ok
    assert not out.any()


def test_arguments_that_no_operation_takes_pass_through():
    assert lk.cross_check(lambda masked: lk.sum([masked.filled(1)]), np.ma.masked_all(3, "float32")).ok
