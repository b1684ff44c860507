"""Runs `model.tflite`."""

import threading
from pathlib import Path

import numpy as np


class LiteModel:
    """The network on one core, one image at a time. Threads take turns."""

    def __init__(self, path: Path) -> None:
        from ai_edge_litert.interpreter import Interpreter  # `--help` does without it.

        # From bytes, since a mapped file that someone copies over would change under our feet.
        self._interpreter = Interpreter(model_content=path.read_bytes(), num_threads=1)
        self._interpreter.allocate_tensors()
        self._lock = threading.Lock()
        # The signature gives the names. Calling it would allocate the tensors anew each time.
        signature = self._interpreter.get_signature_runner()
        tensors = signature.get_input_details() | signature.get_output_details()
        self._index = {name: tensor["index"] for name, tensor in tensors.items()}
        self.image_shape = tuple(tensors["images"]["shape"][1:].tolist())
        self.num_features = int(np.prod(tensors["features"]["shape"][1:]))
        self.num_classes = int(tensors["logits"]["shape"][-1])

    def __call__(self, pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns logits `[1, M, K]` and features `[1, bodies, F]` of uint8 `[H, W, C]`."""
        with self._lock:
            self._interpreter.set_tensor(self._index["images"], pixels[None])
            self._interpreter.invoke()
            return (
                self._interpreter.get_tensor(self._index["logits"]),
                self._interpreter.get_tensor(self._index["features"]),
            )
