"""Writes `onnx/`: one model from pixels to a decision, its specification, and test vectors."""

import importlib.resources
import json
from pathlib import Path

import numpy as np
import onnx

from metrics import uncertainty
from metrics.neighbours import Reference
from sip17_core import files
from sip17_core.errors import UsageError
from sip17_line import onnx_model
from sip17_line.backbones.graph import Graph
from sip17_line.exports import networks
from sip17_line.exports.learnt import SCORE_TOLERANCE
from sip17_line.exports.manifest import FITTED_SCORE, NETWORK, ONNX, ONNX_MODEL, Manifest

VECTORS = f"{ONNX}/vectors"

_PREFIX = "decision"
_MOST_VECTORS = 12
_TOLERANCE = 1e-3
# The combined score takes the logarithm of a distance that can be near 0.
_SCORE_TOLERANCE = 0.05


def with_distances(model: onnx.ModelProto, reference: Reference) -> bytes:
    """Returns a run's network with `Reference.distances` of its `features` as `distances`."""
    g = Graph("reference")

    def unit(x: str) -> str:
        return g("Div", x, g("Max", g("Sqrt", g("ReduceSumSquare", x, [-1])), g.double(1e-12)))

    x = unit(g("Flatten", unit(g.cast("features", np.float64))))
    for matrix in (reference.basis, reference.points.T):
        x = g("MatMul", x, g.cast(matrix.astype(np.float16), np.float64))
    nearest = g("ReduceMax", x, [1], keepdims=0)
    g("Max", g("Sub", g.double(1), nearest), g.double(0), name="distances")
    return g.after(model, {"distances": (np.float64, [1])}).SerializeToString()


def write(manifest: Manifest, staged: Path, network: bytes, samples: np.ndarray) -> None:
    """Writes the folder, once ONNX Runtime has decided on `samples` as the export does.

    Args:
        manifest: The export's.
        staged: Its files so far.
        network: An ONNX model with the outputs of `networks.Outputs`. A decision that it holds is
            replaced.
        samples: uint8 `[N, H, W, C]`.

    Raises:
        UsageError: The two differ.
    """
    model = _deciding(onnx.load_from_string(network), manifest).SerializeToString()
    session, own = onnx_model.session(model), networks.load(manifest, staged)
    names = [output.name for output in session.get_outputs()]
    (staged / VECTORS).mkdir(parents=True, exist_ok=True)
    rows = np.unique(np.linspace(0, len(samples) - 1, _MOST_VECTORS).astype(int))
    vectors = []
    for index, pixels in enumerate(samples[rows]):
        found = dict(zip(names, session.run(None, {"images": pixels[None]}), strict=True))
        _check(found, own(pixels), manifest)
        (staged / VECTORS / f"{index:02}.raw").write_bytes(pixels.tobytes())
        vectors.append({"file": f"{index:02}.raw"} | {k: v[0] for k, v in found.items()})
    (staged / ONNX_MODEL).write_bytes(model)
    files.write_json(staged / VECTORS / "expected.json", _facts(manifest) | {"vectors": vectors})
    text = (importlib.resources.files(__package__) / "onnx_readme.md").read_text("utf-8")
    channels = 3 if manifest.color else 1
    # Names stand in a code block, where none can turn into markup.
    names = [
        f"    {i} {json.dumps(n, ensure_ascii=False)}" for i, n in enumerate(manifest.class_names)
    ]
    text = text.format(
        m=manifest,
        tolerance=SCORE_TOLERANCE if manifest.network == NETWORK else _SCORE_TOLERANCE,
        channels=channels,
        classes=len(names),
        names="\n".join(names),
    )
    (staged / ONNX / "README.md").write_text(text, "utf-8", "backslashreplace")


def _facts(manifest: Manifest) -> dict:
    names = ("id", "class_names", "threshold", "image_size", "color", "canvas", "pixel_scale")
    return {name: getattr(manifest, name) for name in names}


def _deciding(model: onnx.ModelProto, manifest: Manifest) -> onnx.ModelProto:
    """Returns the network, followed by what `Classifier` does with its outputs."""
    for items in (model.graph.node, model.graph.initializer):
        while items and items[-1].name.startswith(_PREFIX):
            items.pop()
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
    g("Less", score, g.double(manifest.threshold), name="accept")
    g("Identity", score, name="score")
    g.cast(mean, np.float32, name="probabilities")
    del model.graph.output[:]
    outputs = {"label": (np.int64, [1]), "score": (np.float64, [1]), "accept": (bool, [1])}
    model = g.after(model, outputs | {"probabilities": (np.float32, [1, classes])})
    onnx.helper.set_model_props(model, {k: json.dumps(v) for k, v in _facts(manifest).items()})
    return model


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


def _check(found: dict[str, np.ndarray], own: networks.Outputs, manifest: Manifest) -> None:
    score, mean = own.scores(manifest.score).item(), own.probs.mean(axis=1)
    first, second = own.ranking(manifest.voting)[0]
    slack = _SCORE_TOLERANCE if manifest.score == "combined" else _TOLERANCE * (1 + abs(score))
    is_close_call = abs(mean[0, first] - mean[0, second]) < _TOLERANCE
    is_borderline = abs(score - manifest.threshold) <= slack
    if not (
        abs(found["score"].item() - score) <= slack
        and np.allclose(found["probabilities"], mean, atol=_TOLERANCE)
        and (is_close_call or found["label"].item() == first)
        and (is_borderline or found["accept"].item() == (score < manifest.threshold))
    ):
        raise UsageError(
            f"The ONNX model decides otherwise than the export (a score of "
            f"{found['score'].item():.6g} for {score:.6g}), so nothing was exported; upgrade "
            "onnxruntime, or leave out --formats=onnx."
        )
