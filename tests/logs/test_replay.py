from pathlib import Path

import pytest

import layoutkit as lk
from layoutkit.cases import Case
from layoutkit.logs.primitives import read_step
from layoutkit.logs.replay import case_of

RECORDINGS = Path(__file__).parent / "recordings"
X, BLOCKED = (2, 19, 8, 8), "aBcd8b"


def logged(name, number):
    return lk.read_log(RECORDINGS / f"{name}.log")[number].primitive


def test_a_fused_convolution():
    shapes, layouts = [X, (19, 19, 3, 3), (19,), X], [BLOCKED, "ABcd8b8a", None, BLOCKED]
    expected = Case("conv", shapes, {"padding": 1, "activation": "leaky_relu"}, layouts, BLOCKED)
    assert case_of(logged("libdnnl3.2_all_ops", 1)) == expected


def test_grouped_weights_keep_their_five_axes():
    case = case_of(logged("torch2.13_train_step", 3))
    assert case.shapes[1] == (2, 10, 10, 3, 3)
    assert case.options == {"groups": 2, "padding": 2, "dilation": 2}


def test_deconvolution_weights_swap_their_channel_axes():
    case = case_of(logged("torch2.13_train_step", 7))  # oneDNN's Acdb16a at 8x32x3x3 blocks the 8 output channels
    assert (case.shapes[1], case.layouts[1]) == ((32, 8, 3, 3), "Bcda16b")
    assert case.problem.results[0].shape == (2, 8, 16, 16)


def test_every_operation_of_a_log_has_its_case():
    steps = lk.read_log(RECORDINGS / "libdnnl3.13_all_ops.log")[:-1]
    assert " ".join(case_of(step.primitive).operation for step in steps) == (
        "reorder conv conv_backward conv_backward deconv batch_norm_training batch_norm_training_backward activation "
        "activation_backward lrn lrn_backward max_pool max_pool_backward linear sum concat"
    )


def test_a_reorder_keeps_its_types():
    step = read_step("cpu,reorder,jit,undef,src:f32::blocked:ab::f0 dst:s8::blocked:ba::f0,,,3x4,0")
    assert case_of(step.primitive) == Case("reorder", [(3, 4)], {"dtype": "int8"}, ["ab"], "ba")


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"kind": "softmax", "auxiliary": ""}, "no softmax"),
        ({"auxiliary": "alg:eltwise_mish"}, "no eltwise_mish"),
        ({"auxiliary": "alg:eltwise_swish alpha:1.7 beta:0"}, "alpha 1.7"),
        ({"attributes": "attr-scales:src:0"}, "no attr-scales"),
        ({"attributes": "attr-post-ops:binary_mul:f32:0"}, "cannot fuse binary_mul"),
        ({"problem": "9999x9999x99x99"}, "more than"),
        ({"problem": "2x19x8"}, "4 axes"),
        ({"descriptors": ()}, "no source"),
    ],
)
def test_what_no_case_repeats_is_refused(change, reason):
    with pytest.raises(lk.Unsupported, match=reason):
        case_of(logged("libdnnl3.13_all_ops", 7)._replace(**change))
