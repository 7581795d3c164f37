"""The layers of well-known networks, at their sizes for ImageNet."""

from collections.abc import Callable
from math import prod
from typing import Any

from layoutkit.cases.case import Case
from layoutkit.layout import Shape
from layoutkit.problems.base import choice


class _Network:
    """Follows a shape through the layers. Each method takes the input's shape, and gives the result's."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.cases: dict[Case, None] = {}  # distinct, in order; a repeated layer keeps its first name

    def add(self, name: str, operation: str, *shapes: Shape, **options: Any) -> Shape:
        case = Case(operation, shapes, options, name=f"{self.name}.{name}")
        self.cases.setdefault(case)
        return case.problem.results[0].shape

    def conv(self, name: str, x: Shape, outputs: int, kernel: int, stride: int = 1, groups: int = 1) -> Shape:
        w, padding = (outputs, x[1] // groups, kernel, kernel), kernel // 2
        return self.add(name, "conv", x, w, (outputs,), stride=stride, padding=padding, groups=groups)

    def normalize(self, name: str, x: Shape) -> Shape:
        self.add(f"{name}.bn", "batch_norm", x, *[x[1:2]] * 4)
        return self.add(f"{name}.relu", "activation", x, kind="relu")

    def linear(self, name: str, x: Shape, outputs: int) -> Shape:
        return self.add(name, "linear", x, (outputs, prod(x[1:])), (outputs,))

    def classify(self, x: Shape) -> None:
        self.linear("fc", self.add("avgpool", "avg_pool", x, kernel=x[2]), 1000)


def _alexnet(net: _Network, batch: int) -> None:
    x = net.add("conv1", "conv", (batch, 3, 227, 227), (96, 3, 11, 11), (96,), stride=4)
    x = net.add("norm1", "lrn", net.add("relu1", "activation", x, kind="relu"))
    x = net.conv("conv2", net.add("pool1", "max_pool", x, kernel=3, stride=2), 256, 5, groups=2)
    x = net.add("pool2", "max_pool", net.add("norm2", "lrn", x), kernel=3, stride=2)
    for name, outputs, groups in ("conv3", 384, 1), ("conv4", 384, 2), ("conv5", 256, 2):
        x = net.conv(name, x, outputs, 3, groups=groups)
    x = net.add("pool5", "max_pool", x, kernel=3, stride=2)
    for name, outputs in ("fc6", 4096), ("fc7", 4096), ("fc8", 1000):
        x = net.linear(name, x, outputs)


_INCEPTIONS = {  # channels of the 1×1, of the 3×3 and its reduction, of the 5×5 and its reduction, and after the pool
    "3a": (64, 96, 128, 16, 32, 32),
    "3b": (128, 128, 192, 32, 96, 64),
    "4a": (192, 96, 208, 16, 48, 64),
    "4b": (160, 112, 224, 24, 64, 64),
    "4c": (128, 128, 256, 24, 64, 64),
    "4d": (112, 144, 288, 32, 64, 64),
    "4e": (256, 160, 320, 32, 128, 128),
    "5a": (256, 160, 320, 32, 128, 128),
    "5b": (384, 192, 384, 48, 128, 128),
}


def _googlenet(net: _Network, batch: int) -> None:
    def halve(name: str, x: Shape) -> Shape:
        return net.add(name, "max_pool", x, kernel=3, stride=2, ceil_mode=True)

    x = net.add("norm1", "lrn", halve("pool1", net.conv("conv1", (batch, 3, 224, 224), 64, 7, 2)))
    x = net.add("norm2", "lrn", net.conv("conv2", net.conv("conv2.reduce", x, 64, 1), 192, 3))
    for name, (one, before_three, three, before_five, five, projected) in _INCEPTIONS.items():
        x = halve(f"pool{int(name[0]) - 1}", x) if name.endswith("a") else x
        branches = (
            net.conv(f"{name}.1x1", x, one, 1),
            net.conv(f"{name}.3x3", net.conv(f"{name}.3x3.reduce", x, before_three, 1), three, 3),
            net.conv(f"{name}.5x5", net.conv(f"{name}.5x5.reduce", x, before_five, 1), five, 5),
            net.conv(
                f"{name}.proj", net.add(f"{name}.pool", "max_pool", x, kernel=3, stride=1, padding=1), projected, 1
            ),
        )
        x = net.add(f"{name}.concat", "concat", *branches)
    net.classify(x)


def _vgg16(net: _Network, batch: int) -> None:
    x: Shape = (batch, 3, 224, 224)
    for stage, outputs in enumerate((64, 128, 256, 512, 512), 1):
        x = net.conv(f"conv{stage}_2", net.conv(f"conv{stage}_1", x, outputs, 3), outputs, 3)
        x = net.add(f"pool{stage}", "max_pool", x, kernel=2)
    for name, outputs in ("fc6", 4096), ("fc7", 4096), ("fc8", 1000):
        x = net.linear(name, x, outputs)


def _resnet(net: _Network, batch: int, bottleneck: bool, groups: int = 1) -> None:
    x = net.normalize("conv1", net.conv("conv1", (batch, 3, 224, 224), 64, 7, 2))
    x = net.add("maxpool", "max_pool", x, kernel=3, stride=2, padding=1)
    for stage, width in enumerate((64, 128, 256, 512), 1):
        for block in range(2):  # later blocks repeat the second
            name, stride = f"layer{stage}.{block}", 2 if stage > 1 and not block else 1
            if bottleneck:
                y = net.conv(f"{name}.conv1", x, width * 2 if groups > 1 else width, 1)
                y = net.conv(f"{name}.conv3", net.conv(f"{name}.conv2", y, y[1], 3, stride, groups), width * 4, 1)
            else:
                y = net.conv(f"{name}.conv2", net.conv(f"{name}.conv1", x, width, 3, stride), width, 3)
            if y != x:
                net.conv(f"{name}.downsample", x, y[1], 1, stride)
            x = net.add(f"{name}.add", "sum", net.normalize(name, y), y)
    net.classify(x)


def _mobilenet(net: _Network, batch: int) -> None:
    x = net.conv("conv1", (batch, 3, 224, 224), 32, 3, 2)
    net.add("conv1.relu6", "activation", x, kind="relu6")
    strides = 1, 2, 1, 2, 1, 2, 1, 1, 1, 1, 1, 2, 1
    for block, stride in enumerate(strides, 1):
        x = net.conv(f"dw{block}", x, x[1], 3, stride, groups=x[1])
        x = net.conv(f"pw{block}", x, x[1] * (2 if block == 1 else stride), 1)
    net.classify(x)


NETWORKS: dict[str, Callable[[_Network, int], None]] = {
    "alexnet": _alexnet,
    "googlenet": _googlenet,
    "vgg16": _vgg16,
    "resnet18": lambda net, batch: _resnet(net, batch, bottleneck=False),
    "resnet50": lambda net, batch: _resnet(net, batch, bottleneck=True),
    "resnext50": lambda net, batch: _resnet(net, batch, bottleneck=True, groups=32),
    "mobilenet": _mobilenet,
}


def layers(network: str, batch: int = 1, operation: str | None = None) -> list[Case]:
    """The distinct forward layers of a network, or those of one operation, in order and in plain layouts.

    >>> from layoutkit.cases import layers
    >>> [(case.name, case.text) for case in layers("alexnet", operation="lrn")]
    [('alexnet.norm1', 'mb1ic96ih55ls5beta0.75'), ('alexnet.norm2', 'mb1ic256ih27ls5beta0.75')]
    """
    net = _Network(choice("the network", network, NETWORKS))
    NETWORKS[network](net, batch)
    return [case for case in net.cases if operation in (None, case.operation)]
