"""Pretrained ResNet-18, with its real weights, on a real photograph."""

import pytest
import resnet

import layoutkit as lk
from tests import reference
from tests.support import assert_close

pytestmark = pytest.mark.network

DOMESTIC_CATS = range(281, 286)  # ImageNet's classes: tabby, tiger cat, Persian, Siamese and Egyptian


@pytest.fixture(scope="module")
def network():
    return resnet.ResNet18(resnet.download_weights(), layout="nChw16c")


@pytest.fixture(scope="module")
def image():
    return resnet.normalised(resnet.photograph())


def test_it_sees_a_cat_and_five_runs_give_the_same_bits(backend, network, image):
    with lk.use_backend(backend):
        runs = [network(image).numpy() for _ in range(5)]
    assert runs[0].argmax() in DOMESTIC_CATS
    assert len({logits.tobytes() for logits in runs}) == 1


@pytest.mark.onednn
def test_the_backends_agree_on_the_logits(network, image):
    logits = []
    for backend in ("numba", "onednn"):
        with lk.use_backend(backend):
            logits.append(network(image))
    assert_close(logits[0], logits[1].numpy())


@pytest.mark.onednn
def test_each_convolution_agrees_between_the_backends_and_with_float64(network, image, monkeypatch):
    conv, layouts = lk.conv, []

    def checked(*inputs, layout=None, **options):
        expected = reference.conv(*inputs, **options)
        onednn = conv(*inputs, **options, layout=layout, backend="onednn")
        assert_close(onednn, expected)
        for algorithm in ("direct", "auto"):
            y = conv(*inputs, **options, layout=layout, algorithm=algorithm, backend="numba")
            assert_close(y, expected)
            assert_close(y, onednn.gather())
        layouts.append(y.layout.name)
        return y

    monkeypatch.setattr(lk, "conv", checked)
    network(image)
    assert layouts == ["nChw16c"] * 20


def test_activations_stay_blocked_from_the_first_convolution_to_the_last_pool(network, image):
    network(image)  # which packs the weights
    with lk.trace() as steps:
        network(image)
    operations = [step.operation for step in steps]
    body = steps[operations.index("conv") : operations.index("avg_pool") + 1]
    assert [step.operation for step in body] == ["conv", "max_pool", *["conv"] * 19, "avg_pool"]
    assert {step.outputs for step in body} == {("nChw16c",)}
