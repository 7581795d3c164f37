"""Which convolutions `auto` keeps from oneDNN, whose direct kernels are a little faster in their own layouts."""

from layoutkit.kernels import host
from layoutkit.kernels.convolution.depthwise import group_size
from layoutkit.kernels.convolution.winograd.choice import may_use_winograd
from layoutkit.kernels.grid import vector_blocked
from layoutkit.placement import Placement, dense
from layoutkit.plan import Request
from layoutkit.problems import Conv

_SMALL = 2**20  # multiply-adds; below this, the cost of the call itself decides


def advantage(request: Request[Conv]) -> str | None:
    conv, x, target = request.problem, request.input(0), request.target
    if may_use_winograd(conv, request.direct):
        return "Numba has Winograd convolution"
    if conv.out_pixels * conv.out_channels * conv.results[0].terms < _SMALL:
        return "Numba is faster at small calls"
    if conv.activation or request.inputs[3] or target.add:
        return "Numba does the residual, the activation and the addition as it stores"
    if target.free or not _suits_onednn(x) or not _suits_onednn(target.placement):
        return "Numba is faster in these layouts, or keeps the input's"
    if group_size(conv):
        return "Numba is as fast or faster at small groups"
    return None


def _suits_onednn(image: Placement) -> bool:
    forms = dense("axb", image.shape, image.dtype), vector_blocked(image)
    return host.AVX and not image.has_padding and any(map(image.matches, forms))
