"""What one exec line says, in any version from MKL-DNN 0.x to oneDNN 3."""

import re
import reprlib
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

from layoutkit import tags
from layoutkit.errors import LayoutError
from layoutkit.steps import Step

_ENGINE = re.compile(r"[cg]pu(:[0-9]+)?,")
_TIME = re.compile(r"[0-9]{1,12}([.,][0-9]+)?(e[-+][0-9]{2})?")
_TYPES = r"undef|(?:b?f|[su])[0-9]+(?:_e[0-9]m[0-9])?|e8m0"
_DESCRIPTOR = re.compile(rf"(\w+?)[_:]({_TYPES}):\w*:(\w+):(\w*)(?::([0-9x*]*)(?=:))?(?::\S*)?")
_OLD_DESCRIPTOR = re.compile(rf"f?(\w+):(?:({_TYPES})_)?(\w+)")  # in:f32_nchw, or fsrc:nChw8c
_OLD_ROLES = {"in": "src", "out": "dst"}
_WITH_CHANNELS = re.compile(r"(de)?convolution|inner_product|pooling.*|batch_norm.*|lrn|eltwise|sum|concat|reorder")


class Descriptor(NamedTuple):
    role: str  # src, wei, bia, dst, data, diff...
    dtype: str
    tag: str  # for memory that no tag describes, its kind
    strides: str = ""  # only if it has gaps

    @property
    def format(self) -> tags.Format | None:
        try:
            return tags.parse(self.tag)
        except LayoutError:
            return None


class Primitive(NamedTuple):
    kind: str
    implementation: str
    propagation: str
    descriptors: tuple[Descriptor, ...]
    attributes: str
    auxiliary: str
    problem: str

    def having(self, *roles: str) -> list[Descriptor]:
        return [descriptor for role in roles for descriptor in self.descriptors if descriptor.role == role]

    @property
    def operation(self) -> str:
        return f"{self.kind} {self.propagation}" if self.propagation.startswith("backward") else self.kind


@dataclass(frozen=True)
class LoggedStep(Step):
    primitive: Primitive = field(kw_only=True, repr=False)


def read_step(text: str) -> LoggedStep:
    """The step of the fields that follow `exec,`."""
    text = text.rstrip(", \t\n")  # a spreadsheet fills short rows with commas
    engine = _ENGINE.match(text)
    wanted = 8 if engine else 6
    *fields, time = text.split(",", wanted)
    if len(fields) < wanted or not _TIME.fullmatch(time):
        raise ValueError(f"it should have {wanted} fields and then a time, but ends in {reprlib.repr(text[-24:])}")
    primitive, inputs, outputs = _describe(*(fields[1:] if engine else [*fields[:4], "", *fields[4:]]))
    operation, implementation, problem = primitive.operation, primitive.implementation, primitive.problem
    seconds = float(time.replace(",", ".")) / 1e3
    facts = operation, "onednn", implementation, inputs, outputs, problem, seconds
    repacks = operation == "reorder" and _yields_weights(primitive)
    return LoggedStep(*facts, repacks_weights=repacks, primitive=primitive)


@lru_cache(4096)  # a log repeats a few lines many times
def _describe(*fields: str) -> tuple[Primitive, tuple[str, ...], tuple[str, ...]]:
    """The primitive, and the layouts of its inputs and of its outputs."""
    if not all(text.isascii() and text.isprintable() for text in fields):
        raise ValueError("it has characters that oneDNN does not write")
    kind, implementation, propagation, memory, attributes, auxiliary, problem = map(str.strip, fields)
    if not re.fullmatch(r"\w+ (undef|forward\w*|backward\w*|) \w.*", f"{kind} {propagation} {problem}"):
        raise ValueError("its fields are not in oneDNN's order")
    descriptors = tuple(found for found in map(_descriptor, memory.split()) if found.tag not in ("", "undef"))
    primitive = Primitive(kind, implementation, propagation, descriptors, attributes, auxiliary, problem)
    inputs, outputs = (tuple(_label(primitive, x) for x in side) for side in _sides(primitive))
    return primitive, inputs, outputs


def _descriptor(text: str) -> Descriptor:
    if match := _DESCRIPTOR.fullmatch(text):
        role, dtype, kind, tag, strides = match.groups()
        return Descriptor(role, dtype, tag or kind, strides or "")
    if match := _OLD_DESCRIPTOR.fullmatch(text):
        role, dtype, tag = match.groups()
        return Descriptor(_OLD_ROLES.get(role, role), dtype or "f32", tag)
    raise ValueError(f"{reprlib.repr(text)} is not a memory descriptor")


def _sides(primitive: Primitive) -> tuple[list[Descriptor], list[Descriptor]]:
    """What is read and what is written. A backward pass names its gradients after the forward tensors."""
    having = primitive.having
    if having("data") and not having("dst"):
        return having("data", "diff"), having("diff") or having("data")
    if primitive.propagation == "backward_weights":
        return having("src", "dst", "diff_dst"), having("wei", "diff_wei")
    if primitive.propagation.startswith("backward"):
        return having("dst", "diff_dst", "wei"), having("diff_src") or having("src")
    read = [x for x in primitive.descriptors if x.role.startswith(("src", "wei"))]
    return read, [x for x in primitive.descriptors if x.role.startswith("dst")]


def _label(primitive: Primitive, descriptor: Descriptor) -> str:
    """The familiar name beside the letters, as in `nChw8c (aBcd8b)`."""
    label, format = descriptor.tag, descriptor.format
    if format and "a" in label.lower() and 2 <= len(format.order) <= 6 and _WITH_CHANNELS.fullmatch(primitive.kind):
        label = f"{format.spell(_axis_names(primitive, descriptor, len(format.order)))} ({label})"
    words = ["strided" if descriptor.strides else "", "" if descriptor.dtype == "f32" else descriptor.dtype, label]
    return " ".join(filter(None, words))


def _axis_names(primitive: Primitive, descriptor: Descriptor, rank: int) -> str:
    if primitive.kind == "reorder":  # its line does not say what it moves, so the more telling of its tags decides
        names = [x.format.axis_names for x in primitive.descriptors if x.format and len(x.format.order) == rank]
        return min(names, key=lambda name: ("g" not in name, "o" not in name))
    if "wei" not in descriptor.role:
        return tags.spatial_names("nc", rank) if rank < 6 else tags.LETTERS[:rank]
    data = primitive.descriptors[0].format
    grouped = rank == 6 or (data is not None and rank > len(data.order))
    return tags.spatial_names("goi" if grouped else "oi", rank)


@lru_cache(4096)
def _yields_weights(reorder: Primitive) -> bool:
    """Whether the destination has a format that only weights have."""
    return any(x.format and "o" in x.format.axis_names for x in reorder.having("dst"))
