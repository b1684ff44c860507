"""A new export of the same model, with a threshold from new photos. It needs no TensorFlow."""

import dataclasses
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from metrics.errors import UsageError
from metrics.policy import AcceptRate, Policy
from metrics.storage import files, folder
from sip17_line.exports import finishing, frames, labelled, outcomes, rules
from sip17_line.exports.classifier import export_folder
from sip17_line.exports.manifest import FITTED_SCORE, NETWORK, ONNX, ONNX_MODEL, Manifest
from sip17_line.exports.networks import Outputs
from sip17_tfds import Source

# A share, and also a count, as a model knows only a sample of very many training photos.
_MOST_SEEN_SHARE, _MOST_SEEN = 0.2, 100
_SAMPLES = 12


def calibrate(
    model_dir: files.StrPath,
    photos: files.StrPath | Source,
    output_dir: files.StrPath,
    policy: Policy | None = None,
    *,
    score: str | None = None,
    unknown_dir: files.StrPath | None = None,
    formats: Sequence[str] = (),
) -> Manifest:
    """Writes a copy of an export with a new threshold, figures and id.

    Args:
        model_dir: An export, which stays as it is.
        photos: Labelled photos that the model has not seen. Classes that it does not know are
            reported as unknown parts.
        output_dir: A new or empty folder.
        policy: The rule for the threshold; `AcceptRate()` by default.
        score: Another score than the export's.
        unknown_dir: Photos of unknown parts for `LeastCost`.
        formats: `onnx` adds the folder for other programs. An export that has it keeps it.

    Raises:
        CannotCertifyError: The photos lack a class, or do not support the policy.
    """
    policy, output = policy or AcceptRate(), Path(output_dir)
    rules.check(policy, unknown_dir, formats)
    model = labelled.Model.load(export_folder(model_dir))
    old, score = model.manifest, score or model.manifest.score
    if score == FITTED_SCORE and old.network != NETWORK:
        raise UsageError(f"--score={score} exists only in exports of sip17 fit; use another.")
    if output.resolve() == model.folder.resolve():
        raise UsageError(f"--output_dir={output} is the export itself; name a new folder.")
    network = _onnx_network(model, ONNX in formats)
    source = photos if isinstance(photos, Source) else Source(manual_dir=str(photos))
    catalog, items = labelled.find(source, preferred="validation")
    items, (outputs,) = labelled.run([model], catalog, items, source.skip_damaged)
    judged = model.judge(items, outputs, score)
    is_known = np.isin(judged.parts, old.class_names)
    known = judged[is_known]
    outcomes.check_every_class(known.parts, old.class_names, str(source.manual_dir))
    seen = model.seen(outputs)
    found = f"At least {seen:,} of the {len(known):,} photos are ones that the model learnt from"
    if seen > min(_MOST_SEEN_SHARE * len(known), _MOST_SEEN):
        raise UsageError(f"{found}, which would set the threshold too low; take new photos.")
    advice = [f"{found}, so no guarantee holds; calibrate without them."] if seen else []
    unknown = np.empty(0)
    if unknown_dir is not None:
        images = labelled.unknown_images(Path(unknown_dir), old, model.finder)
        unknown = Outputs.joined([model.network(image) for image in images]).scores(score)
    threshold = policy.threshold(known.scores, known.correct, unknown)

    spelt = (item._replace(part=str(part)) for item, part in zip(items, judged.parts, strict=True))
    parts = [item for item in spelt if item.part in old.class_names]
    about = dict(old.source.get("about", {})) | {"Threshold": f"calibrated anew from {old.id}"}
    kept = ("class_names", "image_size", "color", "canvas", "pixel_scale", "voting")
    with tempfile.TemporaryDirectory() as temporary:
        staged = Path(temporary)
        _copy(model, staged)
        made = finishing.manifest(
            staged,
            policy,
            threshold,
            {"validation": known, "ood": judged[~is_known]},
            {"basis": "calibration", "advice": advice},
            score=score,
            source=old.source | {"about": about, "calibrated_from": old.id},
            usual=frames.usual(model.finder, catalog, parts, old.pixel_scale),
            **{name: getattr(old, name) for name in kept},
        )
        if network:
            with catalog.opened() as fetch:
                some = items[:: 1 + len(items) // _SAMPLES]
                samples = np.stack([model.pixels(catalog, item, fetch) for item in some])
            made = finishing.with_onnx(made, staged, network, samples)
        identity = {"calibrated_from": old.id, "score": score, "threshold": threshold}
        with folder.claim(output, "settings.json", identity | dataclasses.asdict(policy)):
            return finishing.publish(made, staged, output)


def _onnx_network(model: labelled.Model, is_wanted: bool) -> bytes | None:
    """Returns what the new folder for other programs is made from, if there is to be one."""
    manifest = model.manifest
    if not (is_wanted or ONNX_MODEL in manifest.sha256):
        return None
    name = NETWORK if manifest.network == NETWORK else ONNX_MODEL
    if name not in manifest.sha256:
        raise UsageError(
            f"--formats={ONNX} needs TensorFlow for this export; give it to sip17 export instead."
        )
    manifest.verify(model.folder, name)
    return (model.folder / name).read_bytes()


def _copy(model: labelled.Model, staged: Path) -> None:
    """Copies the files that hold no threshold. A line PC may lack `saved_model/`."""
    for name in model.manifest.sha256:
        top = name.split("/")[0]
        if top != ONNX and (top == name or (model.folder / top).exists()):
            model.manifest.verify(model.folder, name)
            (staged / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(model.folder / name, staged / name)
