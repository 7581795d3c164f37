"""What every test shares: the two backends, the thread count, guard pages and the Hypothesis profiles."""

import os
from functools import cache

import numpy as np
import pytest
from hypothesis import HealthCheck, settings

import layoutkit as lk
from tests import guards

pytest.register_assert_rewrite("tests.support")

# There is no deadline, because the first example compiles kernels. `--hypothesis-profile=thorough` explores anew.
settings.register_profile(
    "quick",
    max_examples=25,
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=[HealthCheck.too_slow, HealthCheck.function_scoped_fixture, HealthCheck.differing_executors],
)
settings.register_profile("thorough", settings.get_profile("quick"), max_examples=500, derandomize=False)
settings.load_profile("quick")


def pytest_addoption(parser):
    parser.addoption("--guard-pages", choices=["before", "after"], help="crash on any access outside an operand")


def pytest_configure(config):
    if side := config.getoption("guard_pages"):
        guards.install(side)


@cache
def why_onednn_is_missing():
    try:
        lk.reorder(np.ones(1, "float32"), backend="onednn")
    except lk.Unsupported as refusal:
        return str(refusal)
    return None


def pytest_runtest_setup(item):
    if item.get_closest_marker("onednn") and (reason := why_onednn_is_missing()):
        if os.environ.get("CI", "").lower() == "true":
            pytest.fail(f"CI must have oneDNN ({reason})", pytrace=False)
        pytest.skip(f"needs oneDNN ({reason})")


@pytest.fixture(params=["numba", pytest.param("onednn", marks=pytest.mark.onednn)])
def backend(request):
    """The name of each backend in turn, to pass as `backend=`."""
    return request.param


@pytest.fixture
def set_threads():
    """`lk.set_num_threads`, undone after the test."""
    before = lk.get_num_threads()
    yield lk.set_num_threads
    lk.set_num_threads(before)
