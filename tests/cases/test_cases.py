import inspect
import pickle
from dataclasses import replace

import numpy as np
import pytest

import layoutkit as lk
from layoutkit.cases import NETWORKS, OPERATIONS, Case, examples, layers, random_cases
from layoutkit.cases.commands import read_case
from tests import reference, support

SMALL = [*examples(), *random_cases(220, seed=5)]


def test_every_public_operation_has_a_row():
    functions = [getattr(lk, name) for name in lk.__all__]
    operations = {f.__name__ for f in functions if inspect.isfunction(f) and f.__module__.startswith("layoutkit.ops")}
    assert set(OPERATIONS) == operations == {case.operation for case in examples()}


def test_a_case_survives_repr_and_pickle():
    for case in SMALL:
        assert read_case(repr(case)) == eval(repr(case)) == pickle.loads(pickle.dumps(case)) == case
        assert hash(read_case(repr(case))) == hash(case)


@pytest.mark.parametrize("text", ["Case(", "Case(__import__('os'))", "Case('conv', 5)", "Case('sum', [(1,)]).run()"])
def test_reading_a_case_evaluates_nothing(text):
    with pytest.raises(ValueError, match="paste a Case"):
        read_case(text)


@pytest.mark.parametrize("case", examples(), ids=str)
def test_the_arguments_fit_the_public_signature(case):
    positional, named = case.arguments(case.arrays())
    results = support.as_tuple(getattr(reference, case.operation)(*positional, **named))
    assert [y.shape for y in results] == [result.shape for result in case.problem.results]


def test_inputs_are_seeded_and_do_not_depend_on_the_layout():
    case = examples("batch_norm")[0].in_layout("nChw8c")
    x, _, var, *_ = case.tensors(seed=3, constants=True)
    assert np.array_equal(x.buffer, support.physical(case.in_layout(None).arrays(seed=3)[0], "aBcd8b"))
    assert not np.array_equal(x.gather(), case.arrays(seed=4)[0])
    assert var.gather().min() > 0
    assert (x.writable, var.writable) == (True, False)
    assert set(case.arrays(integers=True)[0].flat) == set(range(-3, 4))


def test_random_cases_follow_from_the_seed_alone():
    assert list(random_cases(30, seed=5)) == SMALL[-220:-190] != list(random_cases(30, seed=6))


@pytest.mark.parametrize(
    ("text", "operation", "expected"),
    [
        ("mb1ic64ih56oc32kh3ph1", None, Case("conv", [(1, 64, 56, 56), (32, 64, 3, 3), (32,)], {"padding": 1})),
        ('ic3iw9oc4ow9kw3n"a:b*2"', None, Case("conv", [(2, 3, 9), (4, 3, 3), (4,)], {"padding": 1})),
        (
            "g2mb2_ic20oc20_ih16oh16kh3sh1dh1ph2_iw16ow16kw3sw1dw1pw2",
            None,
            Case("conv", [(2, 20, 16, 16), (20, 10, 3, 3), (20,)], {"padding": 2, "dilation": 2, "groups": 2}),
        ),
        (
            "mb1ic2oc3_iw8ow4kw3sw2pw0",
            "conv",
            Case("conv", [(1, 2, 8), (3, 2, 3), (3,)], {"stride": 2, "padding": [(0, 1)]}),
        ),
        (
            "mb2_ic4oc6_ih8oh16kh3sh2dh0ph1",
            "deconv",
            Case("deconv", [(2, 4, 8, 8), (4, 6, 3, 3), (6,)], {"stride": 2, "padding": 1, "output_padding": 1}),
        ),
        ("mb2ic19_id8kd2sd2", None, Case("max_pool", [(2, 19, 8, 8, 8)], {"kernel": 2, "stride": 2})),
        ("mb2ic19ih4iw5oc10", None, Case("linear", [(2, 19, 4, 5), (10, 19, 4, 5), (10,)])),
        ("mb2ic19ih8ls3beta0.5alpha1e-02", None, Case("lrn", [(2, 19, 8, 8)], {"size": 3, "beta": 0.5, "alpha": 0.01})),
        ("mb2ic19ls4alpha1", None, Case("lrn", [(2, 19)], {"size": 3, "alpha": 0.75})),
        (
            "mb2ic19ih8",
            "batch_norm_training_backward",
            Case("batch_norm_training_backward", [(2, 19, 8, 8)] * 2 + [(19,)]),
        ),
        (" 2x3x4:2x3x5\r\n", None, Case("concat", [(2, 3, 4), (2, 3, 5)], {"axis": 2})),
    ],
)
def test_problem_strings(text, operation, expected):
    assert Case.parse(text, operation) == expected


def test_a_problem_string_gives_back_the_same_geometry():
    for case in SMALL:
        if "concat" not in case.operation:  # the string does not say which axis, if all the inputs are alike
            again = Case.parse(case.text, case.operation)
            assert again.problem.results[0].shape == case.problem.results[0].shape, case


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("mb1ic8ih5oc8kh3xh1", "xh is not one of"),
        ("mb1ih5oc8kh3", "no ic"),
        ("mb1ic8ic9ih5", "ic twice"),
        ("mb1ic8ih5oc8oh1kh3ph1", "cannot give an output of 1"),
        ("mb1ic8ih5oc8kh3sh0", "stride above 0"),
        ("g3ic8ih5oc9kh3", "g3 must divide"),
        ("mb1ic8ih2oc8kh3", "does not fit"),
        ("mb1.5ic8", "whole number"),
        ("mb1ic8oc8kh3", "no ih"),
        ("2x", "joined by x"),
        ("", "write keys and numbers"),
    ],
)
def test_a_bad_problem_string_is_refused_with_the_cause(text, cause):
    with pytest.raises(ValueError, match=cause):
        Case.parse(text)


def test_a_case_is_checked_when_it_is_made():
    case = examples("conv")[0]
    for change, cause in [
        ({"options": {"pad": 1}}, "no option 'pad'"),
        ({"layouts": ["ncw"]}, "3 axes"),
        ({"shapes": case.shapes[:1]}, "needs a shape for w"),
        ({"operation": "convolution"}, "must be one of"),
    ]:
        with pytest.raises(ValueError, match=cause):
            replace(case, **change)


@pytest.mark.parametrize("network", NETWORKS)
def test_each_network_ends_at_its_published_sizes(network):
    features = {"alexnet": 256 * 6 * 6, "vgg16": 512 * 7 * 7, "resnet18": 512, "googlenet": 1024, "mobilenet": 1024}
    heads = layers(network, batch=8, operation="linear")
    assert heads[0].problem.features == features.get(network, 2048)
    assert heads[-1].problem.y_shape == (8, 1000)
