"""The accuracy of the activation functions, far into their tails, and their values at the edges."""

import math

import numpy as np
import pytest

import layoutkit as lk


def sigmoid(x):
    return 1 / (1 + math.exp(-x))


def normal_cdf(x):
    z = -x / math.sqrt(2)
    return math.erfc(z) / 2


FUNCTIONS = {
    "sigmoid": sigmoid,
    "tanh": math.tanh,
    "softplus": lambda x: math.log1p(math.exp(x)),
    "gelu": lambda x: x * normal_cdf(x),
    "silu": lambda x: x * sigmoid(x),
}
DERIVATIVES = {  # those that never cross zero, so that a relative error has a meaning
    "sigmoid": lambda x: sigmoid(x) * sigmoid(-x),
    "tanh": lambda x: math.cosh(x) ** -2,
    "softplus": sigmoid,
}
NAN, INF = math.nan, math.inf


def points(dtype, reach):
    tiny = np.geomspace(1e-30, 1, 500)
    return np.concatenate([np.linspace(-reach, reach, 4001), tiny, -tiny]).astype(dtype)


def assert_within(ulps, actual, function, x):
    expected = np.array([function(float(value)) for value in x])
    np.testing.assert_allclose(actual.numpy(), expected, rtol=ulps * np.finfo(x.dtype).eps, atol=0)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("kind", FUNCTIONS)
def test_relative_error_is_a_few_ulp(kind, dtype):
    # The oracle rounds erfc's argument, which costs it x² ulp of float64.
    reach = 80 if kind != "gelu" else 12 if dtype == "float32" else 2
    x = points(dtype, reach)
    assert_within(10 if kind == "gelu" else 4, lk.activation(x, kind, backend="numba"), FUNCTIONS[kind], x)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("kind", DERIVATIVES)
def test_gradients_keep_their_accuracy_in_the_tails(kind, dtype):
    x = points(dtype, 40)
    assert_within(6, lk.activation_backward(np.ones_like(x), x, kind, backend="numba"), DERIVATIVES[kind], x)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    ("kind", "expected"),
    [
        ("relu", [0, 0, 2.0**100, INF]),
        ("relu6", [0, 0, 6, 6]),
        ("leaky_relu", [-INF, -(2.0**99), 2.0**100, INF]),
        ("sigmoid", [0, 0, 1, 1]),
        ("tanh", [-1, -1, 1, 1]),
        ("softplus", [0, 0, 2.0**100, INF]),
        ("gelu", [NAN, 0, 2.0**100, INF]),
        ("silu", [NAN, 0, 2.0**100, INF]),
    ],
)
def test_huge_infinite_and_undefined_inputs(kind, expected, dtype):
    x = np.array([-INF, -(2.0**100), 2.0**100, INF, NAN], dtype)
    np.testing.assert_array_equal(lk.activation(x, kind, slope=0.5, backend="numba").numpy(), [*expected, NAN])
