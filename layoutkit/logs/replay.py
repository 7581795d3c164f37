"""The case that repeats a logged primitive, with its shapes, layouts and options."""

from collections import Counter
from dataclasses import replace
from math import prod
from typing import NamedTuple

from layoutkit import tags
from layoutkit.cases import Case
from layoutkit.errors import Unsupported
from layoutkit.layout import Layout
from layoutkit.logs.primitives import Descriptor, Primitive
from layoutkit.tracing.summary import MOST_KEYS, Tally

MOST_ELEMENTS = 2**28  # in one tensor; a log from a larger machine must not exhaust this one

_DTYPES = {"f32": "float32", "f16": "float16", "bf16": "bfloat16", "s32": "int32", "s8": "int8", "u8": "uint8"}
_WEIGHTED = {"convolution": "conv", "deconvolution": "deconv", "inner_product": "linear"}
_POOLS = {
    "pooling_max": ("max_pool", {}),
    "pooling_avg_include_padding": ("avg_pool", {}),
    "pooling_avg_exclude_padding": ("avg_pool", {"count_include_pad": False}),
}
_ACTIVATIONS = {"tanh": "tanh", "logistic": "sigmoid", "soft_relu": "softplus", "gelu_erf": "gelu", "swish": "silu"}
_HARMLESS_ATTRIBUTES = ("attr-scratchpad", "scratchpad_mode", "attr-deterministic")


class Replay(NamedTuple):
    """A case, and which of its results the primitive computes."""

    case: Case
    req: str | tuple[str, ...]

    def __str__(self) -> str:
        if isinstance(self.req, str):
            return str(self.case)
        results = zip(self.case.problem.results, self.req, strict=True)
        return f"{self.case} ({', '.join(result.name for result, req in results if req != 'null')})"


def distinct_replays(primitives: Tally[Primitive]) -> tuple[Tally[Replay], Counter[str]]:
    """The logged cost of each replay, and the number of steps that have none, by reason."""
    replays = Tally[Replay]()
    skipped = Counter({f"only the first {MOST_KEYS:,} distinct lines are replayed": primitives.overflow.count})
    for primitive, cost in primitives.items():
        try:
            replays.add(Replay(case_of(primitive), _requests(primitive)), cost.seconds, cost.count)
        except Unsupported as refusal:
            skipped[str(refusal)] += cost.count
    return replays, +skipped


def case_of(primitive: Primitive) -> Case:
    """It raises `Unsupported`, with the reason, for a primitive that no case repeats."""
    try:
        case = _forward_case(primitive)
        case = _with_attributes(case, primitive.attributes)
        if primitive.propagation.startswith("backward"):
            case = case.backward()
    except (ValueError, TypeError) as error:
        raise Unsupported(str(error)) from None
    inputs = [Layout(tag, shape).size for tag, shape in zip(case.layouts, case.shapes, strict=True) if shape]
    if max(*inputs, *(prod(result.shape) for result in case.problem.results)) > MOST_ELEMENTS:
        raise Unsupported(f"a tensor has more than {MOST_ELEMENTS:,} elements")
    return case


def _requests(primitive: Primitive) -> str | tuple[str, ...]:
    """oneDNN computes the gradient of the data and those of the parameters in separate primitives."""
    if primitive.kind not in _WEIGHTED or not primitive.propagation.startswith("backward"):
        return "write"
    if primitive.propagation == "backward_data":
        return "write", "null", "null"
    return "null", "write", "write" if primitive.having("bia") else "null"


def _forward_case(primitive: Primitive) -> Case:
    kind, text = primitive.kind, primitive.problem
    auxiliary = dict(word.partition(":")[::2] for word in primitive.auxiliary.split())
    algorithm = auxiliary.get("alg", "")
    if kind in _WEIGHTED:
        case = Case.parse(text, _WEIGHTED[kind])
        case = case if primitive.having("bia") else case.without("bias")
    elif kind.startswith("pooling") and algorithm in _POOLS:
        case = Case.parse(text, _POOLS[algorithm][0], **_POOLS[algorithm][1])
    elif kind == "lrn" and algorithm == "lrn_across_channels":
        case = Case.parse(text, "lrn")
    elif kind == "eltwise":
        alpha, beta = (float(auxiliary.get(name, 0)) for name in ("alpha", "beta"))
        name = _activation(algorithm, alpha, beta)
        case = Case.parse(text, "activation", kind=name, **({"slope": alpha} if name == "leaky_relu" else {}))
    elif kind == "batch_normalization":
        case = _batch_norm(text, auxiliary.get("flags", ""))
    elif kind == "concat":
        case = Case.parse(text, "concat", **({"axis": int(auxiliary["axis"])} if "axis" in auxiliary else {}))
    elif kind == "sum":
        case = Case.parse(":".join([text] * len(primitive.having("src"))), "sum")
    elif kind == "reorder":
        case = Case.parse(text, "reorder")
    else:
        raise Unsupported(f"layoutkit has no {algorithm or kind}")
    return _in_logged_memory(case, primitive)


def _activation(algorithm: str, alpha: float, beta: float) -> str:
    name = algorithm.removeprefix("eltwise_").removesuffix("_use_dst_for_bwd")
    if name == "relu":
        return "leaky_relu" if alpha else "relu"
    if (name, alpha, beta) in (("clip", 0, 6), ("clip_v2", 0, 6), ("bounded_relu", 6, 0)):
        return "relu6"
    if name not in _ACTIVATIONS or alpha not in (0, 1):
        raise Unsupported(f"layoutkit has no {algorithm}{f' with alpha {alpha:g}' if name in _ACTIVATIONS else ''}")
    return _ACTIVATIONS[name]


def _batch_norm(text: str, flags: str) -> Case:
    """The flags are G for given statistics, C for a scale, H for a shift, S for both, and R for ReLU."""
    if set(flags) - set("GCHSR") or ("R" in flags and "G" not in flags):
        raise Unsupported(f"layoutkit has no batch normalization with flags {flags}")
    case = Case.parse(text, "batch_norm" if "G" in flags else "batch_norm_training")
    case = case.without(*(name for name, flag in (("gamma", "C"), ("beta", "H")) if not {flag, "S"} & set(flags)))
    return case.with_options(activation="relu") if "R" in flags else case


def _in_logged_memory(case: Case, primitive: Primitive) -> Case:
    sources, results = primitive.having("src", "data") or primitive.having("diff_src"), primitive.having("dst")
    weights = primitive.having("wei")
    if not sources:
        raise Unsupported("the line names no source")
    for x in *sources, *weights, *results:
        if x.dtype not in (_DTYPES if case.operation == "reorder" else ["f32"]):
            raise Unsupported(f"{case.operation} is not replayed in {x.dtype}")
    shapes, layouts = list(case.shapes), [_format(x).spell(tags.LETTERS) for x in sources]
    if weights:
        format, (whole, *rest) = _format(weights[0]), shapes[1] or ()
        grouped, groups = len(format.order) > 1 + len(rest), case.options.get("groups", 1)
        if grouped:
            shapes[1] = (groups, whole // groups, *rest)
        letters = list(tags.LETTERS)
        if case.operation == "deconv":  # oneDNN puts the output channels first, and layoutkit the input channels
            letters[grouped], letters[grouped + 1] = letters[grouped + 1], letters[grouped]
        layouts.append(format.spell("".join(letters)))
    result_layout = _format(results[0]).spell(tags.LETTERS) if results else None
    case = replace(case, shapes=shapes, layouts=layouts, result_layout=result_layout, dtype=_DTYPES[sources[0].dtype])
    converts = results and results[0].dtype != sources[0].dtype
    return case.with_options(dtype=_DTYPES[results[0].dtype]) if converts else case


def _format(descriptor: Descriptor) -> tags.Format:
    if descriptor.strides:
        raise Unsupported("a tensor has gaps between its elements")
    if descriptor.format is None:
        raise Unsupported(f"a tensor is in {descriptor.tag} memory, which no tag describes")
    return descriptor.format


def _with_attributes(case: Case, attributes: str) -> Case:
    for attribute in attributes.split():
        if attribute.startswith("attr-post-ops:"):
            case = _with_post_ops(case, attribute.partition(":")[2].split("+"))
        elif not attribute.startswith(_HARMLESS_ATTRIBUTES):
            raise Unsupported(f"layoutkit has no {attribute.partition(':')[0]}")
    return case


def _with_post_ops(case: Case, post_ops: list[str]) -> Case:
    """A sum becomes a residual, and an activation after it is fused. Their factors change no code, and are not kept."""
    for post_op in post_ops:
        name, *numbers = post_op.split(":")
        fusable = "activation" in case.row.defaults and "activation" not in case.options
        if fusable and name == "sum" and case.operation == "conv":
            case = case.with_residual()
            case = replace(case, layouts=[*case.layouts[:3], case.result_layout])
        elif fusable and name.startswith("eltwise_"):
            alpha, beta, *_ = map(float, [*numbers, "0", "0"])
            case = case.with_options(activation=_activation(name, alpha, beta))
        else:
            raise Unsupported(f"layoutkit cannot fuse {name} into this {case.operation}")
    return case
