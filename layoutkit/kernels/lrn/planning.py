"""Choosing the placements of an LRN, its kernel, and the size of its patches."""

from collections.abc import Sequence
from math import prod

import numpy as np

from layoutkit.kernels import host
from layoutkit.kernels.launch import launcher
from layoutkit.kernels.lrn import sheets, sliding
from layoutkit.kernels.lrn.patches import ROWS, Geometry, Strides
from layoutkit.kernels.lrn.powers import power_for
from layoutkit.kernels.operands import (
    ceil_div,
    channel_lanes,
    channel_offsets,
    fills_lines,
    finished,
    holds_whole_vectors,
    is_planar,
    pixel_stride,
    settle,
    writing,
)
from layoutkit.placement import Placement
from layoutkit.plan import Plan, Request
from layoutkit.problems import Lrn, LrnBackward, Problem

_PLANAR_VECTORS = 4  # of a plane, at least; memory is slow to give shorter stretches
_SHEET_BYTES = host.L1_BYTES // 4


def plan_lrn(request: Request[Lrn]) -> Plan:
    return _plan(request, request.problem, [request.input(0)])


def plan_lrn_backward(request: Request[LrnBackward]) -> Plan:
    return _plan(request, request.problem.forward, [request.input(1), request.input(0)])


def _planar(operands: Sequence[Placement]) -> bool:
    """Planes of a few pixels would leave most lanes idle."""
    return all(map(is_planar, operands)) and 2 * prod(operands[0].shape[2:]) >= host.lanes_of(operands[0].dtype)


def _suitable(operands: Sequence[Placement]) -> bool:
    return _planar(operands) or (None not in map(pixel_stride, operands) and channel_lanes(operands) is not None)


def _plan(request: Request[Problem], problem: Lrn, given: list[Placement]) -> Plan:
    """`given` is x, and then dy if there is one."""
    *inputs, result = operands = settle([*given, request.target.placement], _suitable)
    (images, channels), pixels = problem.shape[:2], prod(problem.shape[2:])
    before, after = min(problem.before, channels - 1), min(problem.after, channels - 1)
    lanes, itemsize, planar = host.lanes_of(problem.dtype), problem.dtype.itemsize, _planar(operands)
    pieces = 1 if planar else lanes // (channel_lanes(operands) or lanes)

    unit = _PLANAR_VECTORS * lanes if planar else ROWS
    patch = unit * min(max(_SHEET_BYTES // (channels * unit * itemsize), 1), ceil_div(pixels, unit))
    if planar:
        patch = min(patch, ceil_div(pixels, lanes) * lanes)
        pitch, height, margin = patch, channels, max(before, after) * patch
    else:
        margin = ceil_div(max(before, after), lanes) * lanes
        pitch, height = ceil_div(channels, lanes) * lanes + margin, min(patch, pixels)
    sheet = height * pitch + margin

    def strides(operand: Placement) -> Strides:
        image, pixel = operand.axes[0].stride, pixel_stride(operand) or 0
        if planar:
            return Strides(image, patch, operand.axes[1].stride, np.arange(0, patch, lanes))
        starts = channel_offsets(operand, lanes // pieces, ceil_div(channels, lanes) * pieces)
        return Strides(image, patch * pixel, pixel, starts)

    if planar:  # a register goes to each of several planes, and streaming only part of a line is very slow
        aligned = host.VECTOR_BYTES == host.LINE_BYTES and fills_lines(result, *strides(result)[::2])
    else:
        aligned = holds_whole_vectors(result, lanes // pieces)
    patches, backward = ceil_div(pixels, patch), len(inputs) == 2
    geometry = Geometry(
        x=strides(inputs[0]),
        result=strides(result),
        dy=strides(inputs[-1]),
        planar=planar,
        channels=channels,
        pixels=pixels,
        patch=patch,
        patches=patches,
        pitch=pitch,
        step=pitch if planar else 1,
        margin=margin,
        sheet=sheet,
        before=before,
        after=after,
        scale=problem.alpha / problem.size,
        beta=problem.beta,
        k=problem.k,
        writing=writing(request, result, aligned),
    )
    power = power_for(problem)
    if not backward and 0 < problem.before == problem.after <= sliding.MOST_REACH:
        kernel, scratch = sliding.forward(planar, pieces, problem.before, power), 0
    else:
        kernel = (sheets.backward if backward else sheets.forward)(pieces, power)
        scratch = margin + sheet * (3 if backward else 1)
    run = launcher(
        kernel,
        geometry,
        [problem.dtype] * len(operands),
        jobs=images * patches,
        cycles=result.size / lanes * len(inputs) * (before + after + (40 if power == "any" else 14)),
        threads=request.threads,
        scratch_bytes=scratch * itemsize,
    )
    name = "planar" if planar else "channel vectors"
    return finished(Plan(run, tuple(reversed(inputs)), (result,), name, in_place=range(len(inputs))), request)
