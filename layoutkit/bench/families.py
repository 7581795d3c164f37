"""The families of cases that have a speed target, and how their shapes are drawn."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import cycle, permutations
from math import prod
from random import Random
from typing import NamedTuple, TypeVar

from layoutkit.cases import Case, layers
from layoutkit.kernels import host
from layoutkit.layout import Shape

T = TypeVar("T")

_DATA_TAGS = ("nchw", "nhwc", "nChw8c", "nChw16c")
_VECTOR_TAG = "nChw16c" if host.AVX512 else "nChw8c"
_MEGABYTE = 2**20 // 4  # in float32 elements


class Trial(NamedTuple):
    """One row of the table. Each side is timed in each of its layouts, and its fastest counts."""

    label: str
    ours: Sequence[Case]
    peers: Sequence[Case]
    result: int = 0  # the one result that is wanted


class Draw:
    """With no seed, a fixed choice of the real layers. With one, another choice, and every shape is changed."""

    def __init__(self, seed: int | None) -> None:
        self.rng, self.fresh = Random(seed or 0), seed is not None

    def some(self, count: int, choices: Iterable[T]) -> list[T]:
        """In their own order."""
        pool = list(choices)
        return [pool[position] for position in sorted(self.rng.sample(range(len(pool)), min(count, len(pool))))]

    def near(self, size: float) -> int:
        return max(1, round(size * (self.rng.uniform(0.8, 1.25) if self.fresh else 1)))

    def image(self, megabytes: float, channels: int) -> Shape:
        """A batch of square images, of about this size."""
        elements = self.near(megabytes * _MEGABYTE)
        batch = max(1, round(elements / channels / (224 if channels == 3 else 56) ** 2))
        side = round((elements / batch / channels) ** 0.5)
        return batch, channels, side, side

    def layers(self, networks: Iterable[str], operation: str, batches: Iterable[int] = (1, 8)) -> list[Case]:
        cases = [case for batch in batches for network in networks for case in layers(network, batch, operation)]
        return [self._changed(case) if self.fresh else case for case in dict.fromkeys(cases)]

    def _changed(self, case: Case) -> Case:
        """A layer of the same kind, with other sizes and other numbers of channels."""
        x, options = case.shapes[0] or (), dict(case.options)
        side, widening = self.near(x[2]) if x[2] > 1 else 1, self.rng.uniform(0.7, 1.3)
        if options.get("groups", 1) not in (1, x[1]):
            widening = 1

        def channels(count: int) -> int:
            return count if count < 32 or widening == 1 else 16 * round(count * widening / 16)

        def changed(role: str, shape: Shape) -> Shape:
            if role == "data":
                return shape[0], channels(shape[1]), side, side
            return *map(channels, shape[:2]), *shape[2:]

        if options.get("groups") == x[1]:
            options["groups"] = channels(x[1])
        if options.get("kernel") == x[2]:
            options["kernel"] = side
        shapes = [shape and changed(role, shape) for role, shape in zip(case.roles, case.shapes, strict=True)]
        return replace(case, shapes=shapes, options=options)


class Family(NamedTuple):
    """The target and the floor are ratios, oneDNN's time over ours, of the geometric mean and of the worst case."""

    name: str
    title: str
    target: float
    floor: float
    draw: Callable[[Draw], Iterable[Trial]]

    def trials(self, seed: int | None = None) -> list[Trial]:
        return list(self.draw(Draw(seed)))


def _alike(case: Case, note: str = "") -> Trial:
    """Both sides get the same layouts."""
    return Trial(f"{case.operation} {case.text} {note}".strip(), [case], [case])


def _blocked(case: Case, tag: str) -> Case:
    """A first layer reads its three channels as they come."""
    return replace(case, result_layout=tag) if _channels(case) < 8 else case.in_layout(tag)


def _at_their_best(case: Case, result: int = 0, note: str = "") -> Trial:
    ours = [_blocked(case, _VECTOR_TAG), case.in_layout("nhwc")]
    peers = [replace(case, result_layout="any"), _blocked(case, "nChw16c")]
    return Trial(f"{note} {case.text}".strip(), ours, peers, result)


def _channels(case: Case) -> int:
    return (case.shapes[0] or ())[1]


def _reorders(draw: Draw) -> Iterator[Trial]:
    directions = draw.rng.sample(list(permutations(_DATA_TAGS, 2)), 12)
    sizes = cycle([0.25, 2, 8, 32, 1])
    for (source, target), megabytes, channels in zip(directions, sizes, cycle([96, 30, 64, 256])):
        yield _alike(Case("reorder", [draw.image(megabytes, channels)], {}, [source], target))
    for megabytes, channels, source, target in (
        (100, 96, "nchw", "nChw16c"),
        (80, 64, "nhwc", "nchw"),
        (0.6, 3, "nhwc", "nchw"),
        (9, 3, "nchw", "nhwc"),
        (2, 3, "nchw", "nChw8c"),
    ):
        yield _alike(Case("reorder", [draw.image(megabytes, channels)], {}, [source], target))
    weights = [case.shapes[1] or () for case in draw.layers(["resnet50"], "conv", [1])]
    large = draw.some(6, (shape for shape in weights if prod(shape) >= _MEGABYTE / 4))
    for shape, target in zip(large, cycle(["OIhw8i8o", "OIhw16i16o", "hwio"])):
        yield _alike(Case("reorder", [shape], {}, ["oihw"], target))
    for megabytes, target in (2, "nchw"), (16, "nChw16c"):
        yield _alike(Case("reorder", [draw.image(megabytes, 64)], {"dtype": "bfloat16"}, ["nchw"], target), "to bf16")


def _sums(draw: Draw) -> Iterator[Trial]:
    for count, megabytes in (2, 1), (2, 16), (3, 4), (4, 2), (4, 100), (5, 32), (8, 8), (8, 64):
        shapes = [draw.image(megabytes / count, draw.rng.choice([32, 64, 96]))] * count
        tags = draw.rng.sample(_DATA_TAGS, 4) * 2
        yield _alike(Case("sum", shapes, {}, tags[:1] * count), f"of {count}")
        yield _alike(Case("sum", shapes, {}, tags[:count]), f"of {count}")


def _lrns(draw: Draw) -> Iterator[Trial]:
    for tag in _DATA_TAGS:
        for case in draw.some(5, draw.layers(["alexnet", "googlenet"], "lrn")):
            yield _alike(case.in_layout(tag))


def _other_lrns(draw: Draw) -> Iterator[Trial]:
    options = cycle([(3, 0.75), (5, 0.5), (7, 0.75), (9, 0.6), (5, 1.0)])
    for tag in _DATA_TAGS:
        for case in draw.some(3, draw.layers(["alexnet", "googlenet"], "lrn", [1])):
            size, beta = next(options)
            yield _alike(case.in_layout(tag).with_options(size=size, beta=beta))


def _direct_layers(draw: Draw) -> list[Case]:
    """Some of each kind: first layers, stride 2, 1×1 and the rest."""
    kinds: dict[str, list[Case]] = {"first": [], "strided": [], "pointwise": [], "wide": []}
    for case in draw.layers(["resnet50", "alexnet", "googlenet"], "conv"):
        kind = "first" if _channels(case) == 3 else "strided" if "stride" in case.options else "wide"
        kinds["pointwise" if kind == "wide" and _kernel(case) == 1 else kind].append(case)
    chosen = [
        case for count, cases in zip((3, 4, 8, 8), kinds.values(), strict=True) for case in draw.some(count, cases)
    ]
    return [case.with_options(algorithm="direct") for case in chosen]


def _kernel(case: Case) -> int:
    return (case.shapes[1] or ())[-1]


def _direct(draw: Draw) -> Iterator[Trial]:
    return map(_at_their_best, _direct_layers(draw))


def _on_blocks_of_8(draw: Draw) -> Iterator[Trial]:
    cases = [_blocked(case, "nChw8c") for case in _direct_layers(draw)]
    return (Trial(case.text, [case], [case]) for case in cases)


def _three_by_three(draw: Draw) -> Iterator[Trial]:
    def suits(case: Case) -> bool:
        batch, channels, side, _ = case.shapes[0] or ()
        large = side >= (28 if batch == 1 else 14) and batch * side**2 * channels < 8 * _MEGABYTE
        return large and _kernel(case) == 3 and "stride" not in case.options and 64 <= channels <= 512

    real = draw.layers(["vgg16", "resnet18"], "conv")
    inception = draw.layers(["googlenet"], "conv")
    return map(_at_their_best, draw.some(11, filter(suits, real)) + draw.some(4, filter(suits, inception)))


def _grouped(draw: Draw) -> Iterator[Trial]:
    for network, count in ("mobilenet", 12), ("resnext50", 8):
        cases = draw.some(count, (case for case in draw.layers([network], "conv") if "groups" in case.options))
        yield from map(_at_their_best, cases)


def _backward(draw: Draw) -> Iterator[Trial]:
    real = [case.without("bias") for case in draw.layers(["resnet18", "resnet50"], "conv", [8]) if _channels(case) > 3]
    for note, result in ("dx", 0), ("dw", 1), ("deconv", 0):
        for kernel, count in (3, 4), (1, 3):
            for case in draw.some(count, (case for case in real if _kernel(case) == kernel)):
                yield _at_their_best(_transposed(case) if note == "deconv" else case.backward(), result, note)


def _transposed(conv: Case) -> Case:
    extra = conv.options.get("stride", 1) - 1
    return Case("deconv", [conv.problem.results[0].shape, conv.shapes[1]], {**conv.options, "output_padding": extra})


def _other_layers(draw: Draw) -> Iterator[Trial]:
    tags = cycle([_VECTOR_TAG, "nhwc", _VECTOR_TAG, "nchw"])
    for operation, count in ("batch_norm", 6), ("max_pool", 6), ("avg_pool", 3), ("concat", 5), ("activation", 6):
        kinds = cycle(["relu", "gelu", "relu", "sigmoid", "tanh", "silu"])
        for case in draw.some(count, draw.layers(["resnet50", "googlenet"], operation)):
            kind = next(kinds) if operation == "activation" else ""
            yield _alike((case.with_options(kind=kind) if kind else case).in_layout(next(tags)), kind)
    yield from map(_alike, draw.some(4, draw.layers(["resnet18", "resnet50", "googlenet"], "linear")))


FAMILIES = {
    family.name: family
    for family in (
        Family("reorder", "reorder", 1.5, 0.85, _reorders),
        Family("sum", "sum", 2, 1, _sums),
        Family("lrn", "LRN, size 5 and beta 0.75", 2, 0.9, _lrns),
        Family("lrn-other", "LRN, other sizes and betas", 10, 0.9, _other_lrns),
        Family("direct", "direct convolution", 0.95, 0.75, _direct),
        Family("8c", "direct convolution on nChw8c", 1.7, 1.3, _on_blocks_of_8),
        Family("3x3", "3×3 convolution, with Winograd", 2.3, 1.5, _three_by_three),
        Family("grouped", "depthwise and grouped convolution", 1, 0.75, _grouped),
        Family("backward", "backward passes and deconvolution", 1.3, 0.75, _backward),
        Family("layers", "batch norm, pools, concat, activation, linear", 1.1, 0.8, _other_layers),
    )
}
