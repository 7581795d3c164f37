"""Pretrained ResNet-18 on layoutkit's public API, and a photograph to try it on."""

import json
from pathlib import Path

import numpy as np

import layoutkit as lk

MODEL = "timm/resnet18.a1_in1k"


def download_weights():
    """The arrays of the model, by their PyTorch names."""
    from huggingface_hub import hf_hub_download
    from safetensors.numpy import load_file

    return load_file(hf_hub_download(MODEL, "model.safetensors"))


def download_labels():
    """The names of the 1,000 ImageNet classes, which this other model's configuration lists."""
    from huggingface_hub import hf_hub_download

    config = json.loads(Path(hf_hub_download("microsoft/resnet-50", "config.json")).read_bytes())
    return [config["id2label"][str(number)] for number in range(1000)]


def photograph():
    """Chelsea the cat, by Stefan van der Walt (CC0), from scikit-image: 224 × 224 × 3, from 0 to 1."""
    from skimage import data, transform

    return transform.resize(data.chelsea()[:, 75:375], (224, 224)).astype("float32")


def normalised(image):
    """An image of shape (height, width, 3) as the network's input, which is left in `nhwc`."""
    mean, deviation = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])
    return lk.from_buffer((image[None] - mean) / deviation, "nhwc")


class ResNet18:
    """Called on a batch of images, it gives their logits. Activations stay in `layout` up to the last pool."""

    def __init__(self, weights, layout="nChw16c"):
        self.layout = layout
        self.classifier = lk.constant(weights["fc.weight"]), lk.constant(weights["fc.bias"])
        self.convolutions = {}
        for key, w in weights.items():
            if w.ndim == 4:  # each convolution takes in the batch norm that follows it
                name = key.removesuffix(".weight")
                norm = name.replace("conv", "bn").replace("downsample.0", "downsample.1")
                scale = weights[f"{norm}.weight"] / np.sqrt(weights[f"{norm}.running_var"] + 1e-5)
                bias = weights[f"{norm}.bias"] - weights[f"{norm}.running_mean"] * scale
                self.convolutions[name] = lk.constant(w * scale[:, None, None, None]), lk.constant(bias)

    def conv(self, name, x, activation="relu", **options):
        w, bias = self.convolutions[name]
        return lk.conv(x, w, bias, padding=w.shape[-1] // 2, activation=activation, **options)

    def block(self, name, x):
        shortcut, stride = x, 1
        if f"{name}.downsample.0" in self.convolutions:
            shortcut, stride = self.conv(f"{name}.downsample.0", x, activation=None, stride=2), 2
        return self.conv(f"{name}.conv2", self.conv(f"{name}.conv1", x, stride=stride), residual=shortcut)

    def __call__(self, x):
        x = self.conv("conv1", x, stride=2, layout=self.layout)
        x = lk.max_pool(x, 3, stride=2, padding=1)
        for layer in range(1, 5):
            for block in range(2):
                x = self.block(f"layer{layer}.{block}", x)
        return lk.linear(lk.avg_pool(x, x.shape[2:]), *self.classifier)
