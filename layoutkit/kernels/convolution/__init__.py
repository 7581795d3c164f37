"""Convolution, deconvolution and the linear layer, forward and backward.

Three computations make them all: a convolution's forward pass, its transposed pass, and the gradient of its weights.
"""

import ctypes
from dataclasses import replace
from typing import Any

import numpy as np

from layoutkit import views
from layoutkit.kernels.convolution.channels import as_elements, as_vectors
from layoutkit.kernels.convolution.correlation import Correlation
from layoutkit.kernels.convolution.depthwise import group_size, plan_depthwise
from layoutkit.kernels.convolution.depthwise_gradient import plan_depthwise_gradient
from layoutkit.kernels.convolution.direct import plan_direct
from layoutkit.kernels.convolution.gradient import as_left_operand, plan_gradient
from layoutkit.kernels.convolution.row import is_one_row, plan_row
from layoutkit.kernels.convolution.slabs import Gradient
from layoutkit.kernels.convolution.sliding import plan_sliding, slides
from layoutkit.kernels.convolution.winograd.choice import gradient_is_faster, plan_if_faster
from layoutkit.kernels.convolution.winograd.gradient import plan_winograd_gradient
from layoutkit.kernels.padding import with_zeroed_padding
from layoutkit.layout import Shape
from layoutkit.memory import address_of
from layoutkit.placement import Placement, dense, strided
from layoutkit.plan import Plan, Request, Target
from layoutkit.problems import (
    Conv,
    ConvBackward,
    Deconv,
    DeconvBackward,
    Linear,
    LinearBackward,
    Window,
)


def plan_conv(request: Request[Conv]) -> Plan:
    x, w, bias, residual = request.input(0), request.input(1), *request.inputs[2:]
    task = Correlation(request.problem, False, x, w, bias, residual, request.target, request.threads)
    return with_zeroed_padding(_correlate(task, request.direct), request.threads)


def plan_deconv(request: Request[Deconv]) -> Plan:
    x, w, bias = request.input(0), request.input(1), request.inputs[2]
    task = Correlation(request.problem.conv, True, x, w, bias, None, request.target, request.threads)
    return _without_residual(with_zeroed_padding(_correlate(task, request.direct), request.threads))


def plan_linear(request: Request[Linear]) -> Plan:
    conv = _as_conv(request.problem)
    x, w, bias = _reshaped(request.input(0), conv.x_shape), request.input(1), request.inputs[2]
    task = Correlation(conv, False, x, w, bias, None, _reshaped_target(request.target, conv.y_shape), request.threads)
    return _without_residual(with_zeroed_padding(_correlate(task, True), request.threads))


def plan_conv_backward(request: Request[ConvBackward]) -> Plan:
    return _backward(request, request.problem.forward, transposed=False)


def plan_deconv_backward(request: Request[DeconvBackward]) -> Plan:
    return _backward(request, request.problem.forward.conv, transposed=True)


def plan_linear_backward(request: Request[LinearBackward]) -> Plan:
    conv = _as_conv(request.problem.forward)
    inputs = _reshaped(request.input(0), conv.y_shape), _reshaped(request.input(1), conv.x_shape), request.input(2)
    dx, *others = request.targets
    reshaped = replace(request, inputs=inputs, targets=(dx and _reshaped_target(dx, conv.x_shape), *others))
    return _backward(reshaped, conv, transposed=False)


def _correlate(task: Correlation, direct: bool) -> Plan:
    if plan := plan_if_faster(task, direct):
        return plan
    if is_one_row(task):
        return plan_row(task)
    size = group_size(task.conv)
    if size == 1 and slides(task):
        return plan_sliding(task)
    return plan_depthwise(task, size) if size else plan_direct(task)


def _weights_gradient(task: Gradient, weights: Placement, direct: bool, shares_x: bool = False) -> Plan:
    """With `shares_x`, another part of the call reads x as it is placed."""
    conv = task.conv
    if not conv.out_pixels or not task.x.size:
        zeros = weights.compact()

        def clear(dy: int, x: int, dw: int) -> None:
            ctypes.memset(dw, 0, zeros.span[1])

        return Plan(clear, (task.dy, task.x), (zeros,), "zeros")
    size, by_winograd = group_size(conv), gradient_is_faster(task, direct)
    if size or by_winograd:
        x = as_vectors(task.x, conv.in_channels)
    else:
        x = task.x if shares_x else as_left_operand(task.x, conv)
    task = replace(task, x=x, dy=_in_registers(task.dy, conv))
    if by_winograd:
        return plan_winograd_gradient(task)
    return plan_depthwise_gradient(task, size) if size else plan_gradient(task)


def _bias_gradient(dy: Placement, target: Placement, threads: int) -> Plan:
    """A bias is the weight of an input channel that holds only ones."""
    (batch, channels, *sizes), one = dy.shape, np.ones(1, dy.dtype)
    conv = Conv(dy.dtype, batch, 1, channels, 1, tuple(Window(size, size, 1) for size in sizes), (), algorithm="direct")
    ones = strided(conv.x_shape, [0] * len(dy.shape), dy.dtype)
    plan = _weights_gradient(Gradient(conv, dy, ones, threads), target, direct=True)
    return replace(plan, run=lambda dy, dbias: plan.run(dy, address_of(one), dbias))


def _backward(request: Request[Any], conv: Conv, transposed: bool) -> Plan:
    """The gradients of a convolution or, with the roles of x and dy exchanged, of a deconvolution."""
    (dy, x, w), threads = map(request.input, range(3)), request.threads
    dx, dw, dbias = request.targets
    # One form of dy must serve every part. Each of these keeps what the ones before it asked for.
    if dw or dbias:
        dy = as_elements(dy)
    if dbias:
        dy = as_vectors(dy, dy.shape[1])
    if dw:
        dy = _in_registers(dy, conv)
    data = dx and _correlate(Correlation(conv, not transposed, dy, w, None, None, dx, threads), request.direct)
    operands = (x, dy) if transposed else (dy, x)
    weights = dw and _weights_gradient(Gradient(conv, *operands, threads), dw.placement, request.direct, transposed)
    bias = dbias and _bias_gradient(dy, dbias.placement, threads)

    def run(dy: int, x: int, w: int, dx: int, dw: int, dbias: int) -> None:
        if data:
            data.run(dy, w, 0, 0, dx)
        if weights:
            weights.run(*((x, dy) if transposed else (dy, x)), dw)
        if bias:
            bias.run(dy, dbias)

    parts = data, weights, bias
    forms = [part.inputs[slot] for part, slot in zip(parts, (0, int(transposed), 0), strict=True) if part]
    assert all(form is forms[0] for form in forms)
    plan = Plan(
        run,
        (
            forms[0],
            weights.inputs[0 if transposed else 1] if weights else None,
            data.inputs[1] if data else None,
        ),
        tuple(part.results[0] if part else None for part in parts),
        " + ".join(dict.fromkeys(part.implementation for part in parts[:2] if part) or ["direct"]),
        adds=data.adds if data else (),
        packings={2: data.packings[1]} if data and data.packings else {},
    )
    return with_zeroed_padding(plan, threads)


def _in_registers(image: Placement, conv: Conv) -> Placement:
    return as_vectors(image, image.shape[1] // (1 if group_size(conv) else conv.groups))


def _without_residual(plan: Plan) -> Plan:
    run = plan.run
    return replace(plan, run=lambda x, w, bias, y: run(x, w, bias, 0, y), inputs=plan.inputs[:3], in_place=())


def _as_conv(linear: Linear) -> Conv:
    """A convolution of images of one pixel, whose channels are the features."""
    batch, outputs = linear.y_shape
    return Conv(linear.dtype, batch, linear.features, outputs, 1, (Window(1, 1, 1),), linear.w_shape)


def _reshaped(placement: Placement, shape: Shape) -> Placement:
    """The same memory at this shape if possible, and otherwise a placement for the dispatcher to stage."""
    view = views.reshape(placement, shape)
    return view if view and view.has_padding == placement.has_padding else dense(None, shape, placement.dtype)


def _reshaped_target(target: Target, shape: Shape) -> Target:
    placement = _reshaped(target.placement, shape)
    return Target(placement, add=target.add and placement is views.reshape(target.placement, shape))
