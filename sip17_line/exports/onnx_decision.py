"""Adds to a network what `Classifier` does with its outputs."""

import dataclasses
import json

import msgspec
import numpy as np
import onnx

from metrics import uncertainty
from sip17_core.errors import UsageError
from sip17_line.backbones.graph import Graph
from sip17_line.exports import networks
from sip17_line.exports.limits import Limits
from sip17_line.exports.manifest import FITTED_SCORE, Manifest

_PREFIX = "decision"


def facts(manifest: Manifest) -> dict:
    """Returns what another program must know of an export."""
    names = ("id", "class_names", "threshold", "image_size", "color", "canvas", "pixel_scale")
    sizing = ("measuring", "pixels_per_mm", "limits") * (manifest.measures or manifest.inspects)
    return msgspec.to_builtins({name: getattr(manifest, name) for name in (*names, *sizing)})


def deciding(model: onnx.ModelProto, manifest: Manifest) -> onnx.ModelProto:
    """Returns the network, followed by what `Classifier` does with its outputs."""
    for items in (model.graph.node, model.graph.initializer):
        while items and items[-1].name.startswith(_PREFIX):
            items.pop()
    for end in [end for end in model.graph.input if end.name == "dimensions"]:
        model.graph.input.remove(end)
    g, classes = Graph(_PREFIX), len(manifest.class_names)
    if any("doubts" in node.output for node in model.graph.node):
        g(
            "Gather",
            "doubts",
            networks.FORMAT_2_SIGNALS.index(FITTED_SCORE),
            axis=1,
            name=FITTED_SCORE,
        )
    probs = g("Softmax", g.cast("logits", np.float64))  # [1, M, K]
    mean = votes = g("ReduceMean", probs, [1], keepdims=0)
    if manifest.voting == "hard":
        picks = g.cast(g("Equal", g("ArgMax", probs, axis=2), np.arange(classes)), np.float64)
        # Ties go to the class with the higher mean probability, which stays below one vote.
        votes = g("Add", g("ReduceSum", picks, [1], keepdims=0), g("Mul", mean, g.double(0.5)))
    g("ArgMax", votes, axis=1, keepdims=0, name="label")
    score = _score(g, manifest.score, probs, mean)
    accept = g("Less", score, g.double(manifest.threshold))
    if manifest.limits:
        accept = g("And", accept, _within_limits(g, model, manifest))
    g("Identity", accept, name="accept")
    g("Identity", score, name="score")
    g.cast(mean, np.float32, name="probabilities")
    del model.graph.output[:]
    outputs: dict = {"label": (np.int64, [1]), "score": (np.float64, [1]), "accept": (bool, [1])}
    if manifest.inspects:
        outputs["heat"] = np.float32, [1, "h", "w"]
    model = g.after(model, outputs | {"probabilities": (np.float32, [1, classes])})
    onnx.helper.set_model_props(model, {k: json.dumps(v) for k, v in facts(manifest).items()})
    return model


def _within_limits(g: Graph, model: onnx.ModelProto, manifest: Manifest) -> str:
    """Adds whether the input `dimensions` is within the limits of `label`. No NaN is within any."""
    end = onnx.helper.make_tensor_value_info("dimensions", onnx.TensorProto.FLOAT, [1, 3])
    model.graph.input.append(end)
    own = [manifest.limits.get(name) for name in manifest.class_names]
    bounds = np.array([dataclasses.astuple(limits or Limits()) for limits in own], float)  # [K, 4]
    # Lengths are rounded to a hundredth, and a greatest one is a least one in the negative.
    signs = np.array([1.0, -1, 1, -1])
    least = np.where(np.isnan(bounds), -np.inf, bounds * signs - 0.005) * manifest.pixels_per_mm
    sides = g("Mul", g("Gather", "dimensions", [0, 0, 1, 1], axis=1), signs)
    is_within = g.cast(g("GreaterOrEqual", sides, g("Gather", least, "label")), np.float32)
    is_free = g("Gather", np.array([limits is None for limits in own]), "label")
    return g("Or", is_free, g.cast(g("ReduceMin", is_within, [1], keepdims=0), bool))


def _score(g: Graph, name: str, probs: str, mean: str) -> str:
    """Adds `metrics.uncertainty.score`, in double precision as there."""

    def entropy(p: str) -> str:
        nats = g(
            "ReduceSum", g("Mul", p, g("Log", g("Max", p, g.double(1e-300)))), [-1], keepdims=0
        )
        return g("Mul", nats, g.double(-1 / np.log(2)))

    def log(x: str) -> str:
        return g("Log", g("Add", x, g.double(1e-6)))

    def aleatoric() -> str:
        return g("ReduceMean", entropy(probs), [1], keepdims=0)

    def combined() -> str:
        weighted = g("Mul", log(entropy(mean)), g.double(uncertainty.ENTROPY_WEIGHT))
        return g("Add", log(g.cast("distances", np.float64)), weighted)

    scores = {
        FITTED_SCORE: lambda: g.cast(FITTED_SCORE, np.float64),
        "total": lambda: entropy(mean),
        "aleatoric": aleatoric,
        "epistemic": lambda: g("Max", g("Sub", entropy(mean), aleatoric()), g.double(0)),
        "confidence": lambda: g("Sub", g.double(1), g("ReduceMax", mean, [1], keepdims=0)),
        "distance": lambda: g.cast("distances", np.float64),
        "combined": combined,
    }
    if name not in scores:
        raise UsageError(f"--score={name} has no ONNX form; use {', '.join(list(scores)[1:])}.")
    return scores[name]()
