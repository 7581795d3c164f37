"""VGG-16's convolutions, ResNet-18 and ResNet-50, as lists of layers with random weights and batch norm folded in."""

from collections.abc import Callable
from functools import partial
from math import prod
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

IMAGE = (3, 224, 224)


class Node(NamedTuple):
    """One layer. Its inputs are positions among the values: the image is 0, and each node adds one."""

    kind: str  # conv, max_pool, mean or linear
    x: int
    weights: tuple[NDArray[Any], ...] = ()
    kernel: int = 1
    stride: int = 1
    padding: int = 0
    relu: bool = False
    residual: int | None = None


class Graph:
    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self.channels = [IMAGE[0]]  # of each value
        self.rng = np.random.default_rng(0)

    def add(self, node: Node) -> int:
        self.nodes.append(node)
        self.channels.append(len(node.weights[0]) if node.weights else self.channels[node.x])
        return len(self.nodes)

    def weights(self, *shape: int) -> tuple[NDArray[Any], ...]:
        """With a bias. They are scaled so that the values neither die out nor blow up."""
        w, bias = (self.rng.standard_normal(each, np.float32) for each in (shape, shape[:1]))
        return w * (1.5 / prod(shape[1:])) ** 0.5, bias * 0.1

    def conv(
        self, x: int, outputs: int, kernel: int, stride: int = 1, relu: bool = True, plus: int | None = None
    ) -> int:
        weights = self.weights(outputs, self.channels[x], kernel, kernel)
        return self.add(Node("conv", x, weights, kernel, stride, kernel // 2, relu, plus))


def vgg16() -> list[Node]:
    graph, x = Graph(), 0
    for outputs, depth in (64, 2), (128, 2), (256, 3), (512, 3), (512, 3):
        for _ in range(depth):
            x = graph.conv(x, outputs, 3)
        x = graph.add(Node("max_pool", x, kernel=2, stride=2))
    return graph.nodes


def resnet(depths: tuple[int, ...], bottleneck: bool) -> list[Node]:
    graph = Graph()
    x = graph.add(Node("max_pool", graph.conv(0, 64, 7, 2), kernel=3, stride=2, padding=1))
    for width, depth in zip((64, 128, 256, 512), depths, strict=True):
        for block in range(depth):
            stride, outputs = 2 if width > 64 and not block else 1, width * 4 if bottleneck else width
            y = graph.conv(graph.conv(x, width, 1) if bottleneck else x, width, 3, stride)
            shortcut = x if graph.channels[x] == outputs else graph.conv(x, outputs, 1, stride, relu=False)
            x = graph.conv(y, outputs, 1 if bottleneck else 3, plus=shortcut)
    x = graph.add(Node("mean", x, kernel=7))
    graph.add(Node("linear", x, graph.weights(1000, graph.channels[x])))
    return graph.nodes


NETWORKS: dict[str, Callable[[], list[Node]]] = {
    "vgg16": vgg16,
    "resnet18": partial(resnet, (2, 2, 2, 2), bottleneck=False),
    "resnet50": partial(resnet, (3, 4, 6, 3), bottleneck=True),
}
