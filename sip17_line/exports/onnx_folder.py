"""Writes `onnx/`: one model from pixels to a decision, its specification, and test vectors."""

import importlib.resources
import json
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnx

from metrics.neighbours import Reference
from sip17_core import files
from sip17_core.errors import UsageError
from sip17_line import onnx_model
from sip17_line.backbones.graph import Graph
from sip17_line.exports import networks, verdicts
from sip17_line.exports.inputs import NOTHING, Measured
from sip17_line.exports.learnt import SCORE_TOLERANCE
from sip17_line.exports.manifest import NETWORK, ONNX, ONNX_MODEL, Manifest
from sip17_line.exports.onnx_decision import deciding, facts
from sip17_line.vision.silhouettes import Size
from sip17_line.vision.windows import Window

VECTORS = f"{ONNX}/vectors"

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


def write(
    manifest: Manifest,
    staged: Path,
    network: bytes,
    samples: np.ndarray,
    measured: Sequence[Measured] = (),
) -> None:
    """Writes the folder, once ONNX Runtime has decided on `samples` as the export does.

    Args:
        manifest: The export's.
        staged: Its files so far.
        network: An ONNX model with the outputs of `networks.Outputs`. A decision that it holds is
            replaced.
        samples: uint8 `[N, H, W, C]`.
        measured: Their further inputs, if any.

    Raises:
        UsageError: The two differ.
    """
    model = deciding(onnx.load_from_string(network), manifest).SerializeToString()
    session, own = onnx_model.session(model), networks.load(manifest, staged)
    names = [output.name for output in session.get_outputs()]
    wanted = [end.name for end in session.get_inputs()]
    (staged / VECTORS).mkdir(parents=True, exist_ok=True)
    rows = np.unique(np.linspace(0, len(samples) - 1, _MOST_VECTORS).astype(int))
    entries = []
    for index, row in enumerate(rows):
        pixels, further = samples[row], measured[row] if measured else NOTHING
        inputs = {k: v for k, v in further.tensors(pixels).items() if k in wanted}
        found = dict(zip(names, session.run(None, inputs), strict=True))
        _check(found, own(pixels, further), further, manifest)
        outputs = {k: v[0] for k, v in found.items() if k != "heat"}
        inputs["dimensions"] = further.sizes  # Also unused, for limits that are set later.
        entries.append(_saved(inputs, staged / VECTORS, f"{index:02}") | outputs)
    (staged / ONNX_MODEL).write_bytes(model)
    files.write_json(staged / VECTORS / "expected.json", facts(manifest) | {"vectors": entries})
    text = _text("onnx_readme.md")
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
    text += "".join(
        f"\n{_text(f'onnx_{name}.md')}" for name in ("dimensions", "detail") if name in wanted
    )
    (staged / ONNX / "README.md").write_text(text, "utf-8", "backslashreplace")


def vectors(manifest: Manifest, folder: Path) -> tuple[np.ndarray, list[Measured]]:
    """Returns the inputs of an export's test vectors, as `write` takes them."""

    def array(file: str, shape: Sequence[int], dtype: type) -> np.ndarray:
        manifest.verify(folder, f"{VECTORS}/{file}")
        return np.fromfile(folder / VECTORS / file, dtype).reshape(shape)

    def measured(entry: dict) -> Measured:
        window = None
        if "detail" in entry:
            pixels, mask = (
                array(**entry["detail"], dtype=np.uint8),
                array(**entry["mask"], dtype=bool),
            )
            window = Window(pixels[0], mask[0], np.eye(2, 3))
        return Measured(Size(*entry["dimensions"]) if "dimensions" in entry else None, window)

    manifest.verify(folder, f"{VECTORS}/expected.json")
    entries = json.loads((folder / VECTORS / "expected.json").read_bytes())["vectors"]
    shape = manifest.image_size, manifest.image_size, -1
    return np.stack([array(e["file"], shape, np.uint8) for e in entries]), [*map(measured, entries)]


def _text(name: str) -> str:
    return (importlib.resources.files(__package__) / name).read_text("utf-8")


def _saved(inputs: dict[str, np.ndarray], folder: Path, stem: str) -> dict:
    """Writes a vector's pictures, and returns what `expected.json` says of its inputs."""
    (folder / f"{stem}.raw").write_bytes(inputs["images"].tobytes())
    entry: dict = {"file": f"{stem}.raw"}
    if np.isfinite(inputs["dimensions"]).all():
        entry["dimensions"] = inputs["dimensions"][0]
    for name in {"detail", "mask"}.intersection(inputs):
        (folder / f"{stem}.{name}").write_bytes(inputs[name].tobytes())
        entry[name] = {"file": f"{stem}.{name}", "shape": inputs[name].shape}
    return dict(sorted(entry.items()))


def _check(
    found: dict[str, np.ndarray], own: networks.Outputs, measured: Measured, manifest: Manifest
) -> None:
    score, mean = own.scores(manifest.score).item(), own.probs.mean(axis=1)
    first, second = own.ranking(manifest.voting)[0]
    slack = _SCORE_TOLERANCE if manifest.score == "combined" else _TOLERANCE * (1 + abs(score))
    is_close_call = abs(mean[0, first] - mean[0, second]) < _TOLERANCE
    is_borderline = abs(score - manifest.threshold) <= slack
    limits, size = (
        manifest.limits.get(manifest.class_names[first]),
        verdicts.millimetres(manifest, measured),
    )
    accept = score < manifest.threshold and not (limits and (not size or limits.breach(*size)))
    if not (
        abs(found["score"].item() - score) <= slack
        and np.allclose(found["probabilities"], mean, atol=_TOLERANCE)
        and (is_close_call or found["label"].item() == first)
        and (is_borderline or found["accept"].item() == accept)
    ):
        raise UsageError(
            f"The ONNX model decides otherwise than the export (a score of "
            f"{found['score'].item():.6g} for {score:.6g}), so nothing was exported; upgrade "
            "onnxruntime, or leave out --formats=onnx."
        )
