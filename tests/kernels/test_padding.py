"""The pass that zeroes padding touches nothing else."""

import numpy as np
import pytest

from layoutkit.kernels.padding import with_zeroed_padding
from layoutkit.plan import Plan
from tests.support import normal, physical, stored


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("tag", ["nChw8c", "nChw16c", "OIhw4i16o4i", "ABcD3a5d40b", "nchw"])
def test_only_the_padding_is_zeroed(tag, dtype):
    values = [normal(*shape, dtype=dtype) for shape in [(17, 3, 2, 9), (1, 21, 30, 30)]]
    first, second = (stored(each, tag) for each in values)
    plan = Plan(lambda *addresses: None, (None,), (first.placement, None, second.placement), "idle")
    with_zeroed_padding(plan, threads=2).run(0, first.address, 0, second.address)
    for y, each in zip((first, second), values, strict=True):
        np.testing.assert_array_equal(y.buffer, physical(each, y.layout.tag))
