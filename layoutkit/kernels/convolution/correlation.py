"""One pass of a convolution over its data: forward, or transposed, from the result's shape to the input's."""

from collections.abc import Callable
from dataclasses import dataclass

from layoutkit.kernels import host
from layoutkit.kernels.convolution.channels import as_vectors
from layoutkit.kernels.operands import ceil_div
from layoutkit.placement import Placement, dense
from layoutkit.plan import Plan, Target
from layoutkit.problems import Conv


@dataclass(frozen=True)
class Correlation:
    """`target = activation(weights applied to source + bias + residual)`. Transposed, it is also `deconv`."""

    conv: Conv
    transposed: bool
    source: Placement
    weights: Placement
    bias: Placement | None
    residual: Placement | None
    target: Target
    threads: int

    @property
    def reads(self) -> int:
        """The source's channels in one group."""
        return self.source.shape[1] // self.conv.groups

    @property
    def writes(self) -> int:
        """The target's channels in one group."""
        return self.target.placement.shape[1] // self.conv.groups

    @property
    def leading(self) -> list[int]:
        """The padding before each axis of the source. If transposed: for stride 1, with the taps reversed."""
        return [window.span - 1 - window.before if self.transposed else window.before for window in self.conv.windows]

    @property
    def direct_cycles(self) -> float:
        """At two multiply-adds of a whole register in each cycle."""
        conv, registers = self.conv, ceil_div(self.writes, host.lanes_of(self.conv.dtype))
        return conv.out_pixels * (conv.taps * self.reads + 8) * conv.groups * registers / 2

    def destination(self, group: int) -> Placement:
        """Where the result is computed. A residual is read with the same strides, so it may have to follow."""
        y = as_vectors(self.target.placement, group)
        if self.residual is not None and self.residual.axes != y.axes:
            y = as_vectors((self.residual if self.target.free else y).compact(), group)
        return y

    def plan(self, run: Callable[..., None], source: Placement, weights: Placement, y: Placement, name: str) -> Plan:
        """`run` takes the source, the weights, the bias, the residual and the result, and must add if `adds(y)`."""
        bias = self.bias and dense(None, self.bias.shape, self.bias.dtype)
        residual = self.residual and (self.residual if self.residual.axes == y.axes else y)
        return Plan(run, (source, weights, bias, residual), (y,), name, adds=[0] * self.adds(y), in_place=[3])

    def adds(self, y: Placement) -> bool:
        return self.target.add and y.matches(self.target.placement)


def panel_weights(conv: Conv, width: int, transposed: bool = False, fold: int = 1) -> Placement:
    """The weights as [group, panel, tap, channel read, channel written within the panel]."""
    taps, (read, written) = "dhw"[-len(conv.windows) :], "oi" if transposed else "io"
    tag = f"g{written.upper()}{taps}{read.upper()}{width}{written}{fold}{read}"
    return dense(tag, conv.grouped_w_shape, conv.dtype)
