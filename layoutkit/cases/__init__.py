"""The one table of cases that the tests, `check`, `bench` and log replay share.

A `Case` is one call with no data. Cases come from four places:

- `examples("conv")`: a few small ones, with partial blocks and every option, in plain layouts.
- `random_cases(100, seed=0)`: small random geometry, options and layouts.
- `layers("resnet18", batch=8)`: the distinct layers of a real network.
- `Case.parse("mb1ic64ih56oc64kh3ph1")`: a problem string, as benchdnn and oneDNN's logs write it.

>>> from layoutkit.cases import Case
>>> case = Case.parse("mb1ic3ih8oc16kh3ph1").in_layout("nChw8c")
>>> case.run(case.tensors(seed=1), backend="numba").layout
Layout('nChw8c', (1, 16, 8, 8))
>>> case.backward().shapes
((1, 16, 8, 8), (1, 3, 8, 8), (16, 3, 3, 3))

To add an operation, add its row to `table.OPERATIONS`.
"""

from layoutkit.cases.case import Case
from layoutkit.cases.generate import examples, random_case, random_cases, random_tag
from layoutkit.cases.networks import NETWORKS, layers
from layoutkit.cases.table import OPERATIONS, Operation

__all__ = [
    "NETWORKS",
    "OPERATIONS",
    "Case",
    "Operation",
    "examples",
    "layers",
    "random_case",
    "random_cases",
    "random_tag",
]
