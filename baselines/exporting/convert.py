"""Writes a trained network as a SavedModel and as a LiteRT file, with one signature.

It takes `images`, uint8 `[B, H, W, C]`, and gives `logits` `[B, M, K]` and `features`.
"""

import contextlib
import io
import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from baselines.backend import quiet, tf
from baselines.errors import UsageError
from baselines.models.network import Network
from metrics.neighbours import Reference
from sip17_line.exports.litert import LiteModel
from sip17_line.exports.manifest import LITERT, SAVED_MODEL

# From one image, uint8 [H, W, C], to its logits and features as batches of one.
Model = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]


def convert(network: Network, folder: Path) -> dict[str, Model]:
    """Writes both forms into `folder`, and returns them by file name as they load from there."""
    module = tf.Module()
    module.weights = list(network.stored_variables.values())
    module.serve = _serving(network)
    saved_model = str(folder / SAVED_MODEL)
    with quiet(), contextlib.redirect_stdout(io.StringIO()):
        try:
            tf.saved_model.save(module, saved_model, signatures=module.serve)
        except tf.errors.OpError as error:
            raise UsageError(
                f"{folder} cannot hold the model for its check ({error.message.splitlines()[0]}); "
                "free some space there, or set TMPDIR."
            ) from error
        lite = tf.lite.TFLiteConverter.from_saved_model(saved_model).convert()
        (folder / LITERT).write_bytes(lite)
        return {SAVED_MODEL: _load_saved_model(saved_model), LITERT: LiteModel(folder / LITERT)}


def to_onnx(network: Network, reference: Reference) -> bytes:
    """Returns an ONNX model from one image to its `logits` and `distances`."""
    import tf2onnx

    from sip17_line.backbones.graph import OPSET
    from sip17_line.exports import onnx_folder

    logging.getLogger("tf2onnx").setLevel(logging.ERROR)
    serve = _serving(network, batch=1)
    with quiet(), contextlib.redirect_stdout(io.StringIO()):
        model, _ = tf2onnx.convert.from_function(serve, serve.input_signature, opset=OPSET)
    return onnx_folder.with_distances(model, reference)


def _serving(network: Network, batch: int | None = None) -> Any:
    def serve(images: tf.Tensor) -> dict[str, tf.Tensor]:
        outputs = network.forward([tf.cast(images, tf.float32) * (1 / 255)])
        return {"logits": outputs.logits, "features": outputs.features}

    spec = tf.TensorSpec([batch, *network.spec.image_shape], tf.uint8, "images")
    return tf.function(serve, input_signature=[spec], autograph=False)


def _load_saved_model(path: str) -> Model:
    # On the CPU, which does not round products as a GPU may.
    with tf.device("/CPU:0"):
        loaded = tf.saved_model.load(path)

    def run(pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        with tf.device("/CPU:0"):
            outputs = loaded.signatures["serving_default"](images=tf.constant(pixels[None]))
        return outputs["logits"].numpy(), outputs["features"].numpy()

    return run
