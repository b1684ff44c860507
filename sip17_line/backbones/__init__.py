"""Pretrained, frozen networks that turn an image into features.

    backbone = backbones.load("timm/resnet18.a1_in1k")
    features = backbones.Extractor.of(backbone, 112, cache_dir).features(images, views=(0, 1))

An architecture is written once, against `ops.Ops`. It runs as an ONNX graph for features and for
`sip17 fit`, and as TensorFlow operations inside a run's network. Those are in
`baselines.models.tensorflow_ops`.
"""

from sip17_line.backbones.extractor import Extractor
from sip17_line.backbones.weights import DEFAULT, NAMES, Backbone, load

__all__ = ["DEFAULT", "NAMES", "Backbone", "Extractor", "load"]
