"""A new export of the same model, with a threshold from new photos."""

import contextlib
import dataclasses
import math
import shutil
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from metrics.policy import AcceptRate, Policy
from sip17_core import files, folder
from sip17_core.errors import UsageError
from sip17_line.exports import finishing, frames, labelled, outcomes, rules
from sip17_line.exports.classifier import Classifier
from sip17_line.exports.limits import Limits
from sip17_line.exports.manifest import NETWORK, ONNX, ONNX_MODEL, Manifest
from sip17_line.exports.records import Basis, Promise
from sip17_tfds import Source
from sip17_tfds.errors import some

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
    model = Classifier.load(model_dir)
    old, score = model.manifest, score or model.manifest.score
    if score not in old.scores:
        raise UsageError(
            f"--score={score} is not among this export's; use {', '.join(old.scores)}."
        )
    if output.resolve() == model.folder.resolve():
        raise UsageError(f"--output_dir={output} is the export itself; name a new folder.")
    network = _onnx_network(model, ONNX in formats)
    source = photos if isinstance(photos, Source) else Source(manual_dir=str(photos))
    catalog, items = labelled.find(source, preferred="validation")
    (answers,) = labelled.run([model], catalog, items, source.skip_damaged)
    judged = answers.judged(score)
    judged = judged[judged.scores < np.inf]  # No threshold accepts a flawed or missed part.
    is_known = np.isin(judged.parts, old.class_names)
    known = judged[is_known]
    outcomes.check_every_class(known.parts, old.class_names, str(source.manual_dir))
    seen = answers.seen
    found = f"At least {seen:,} of the {len(known):,} photos are ones that the model learnt from"
    if seen > min(_MOST_SEEN_SHARE * len(known), _MOST_SEEN):
        raise UsageError(f"{found}, which would set the threshold too low; take new photos.")
    advice = [f"{found}, so no guarantee holds; calibrate without them."] if seen else []
    about = old.source.about | {"Threshold": f"calibrated anew from {old.id}"}
    origin = dataclasses.replace(old.source, about=about, calibrated_from=old.id)
    known_items = [item for item in answers.items if item.part in old.class_names]

    with catalog.opened() as fetch:
        picked = answers.items[:: 1 + len(items) // _SAMPLES] if network else ()
        samples = [p for item in picked for p in labelled.parts(model, catalog, item, fetch)[:1]]
    damaged = labelled.damaged(model, catalog)[1] if score == old.score else known[np.arange(0)]

    def claim(made: Manifest) -> contextlib.AbstractContextManager[Any]:
        identity = {"calibrated_from": old.id, "score": score, "threshold": made.threshold}
        return folder.claim(output, "settings.json", identity | dataclasses.asdict(policy))

    with tempfile.TemporaryDirectory() as temporary:
        _copy(model, Path(temporary))
        draft = finishing.Draft(
            staged=Path(temporary),
            fields=old.model_fields | {"score": score, "source": origin},
            judged={"validation": known, "ood": judged[~is_known], "damaged": damaged},
            promise=Promise(basis=Basis.CALIBRATION, advice=advice),
            baselines=frames.baselines(model.finder, catalog, known_items, old.pixel_scale),
            onnx=network,
            samples=lambda: np.stack([part.pixels for part in samples]),
            measured=lambda: [part.measured for part in samples],
        )
        return finishing.finish(draft, policy, output, claim, unknown_dir)


def with_limits(
    model_dir: files.StrPath,
    output_dir: files.StrPath,
    pixels_per_mm: float | None,
    limits: Mapping[str, Limits],
) -> Manifest:
    """Writes a copy of an export with another scale and other limits, and so another id.

    Raises:
        UsageError: They cannot hold for this export.
    """
    model, output = Classifier.load(model_dir), Path(output_dir)
    old, limits = model.manifest, {name: own for name, own in limits.items() if own != Limits()}
    if pixels_per_mm is not None and not 0 < pixels_per_mm < math.inf:
        raise UsageError(f"{pixels_per_mm} pixels a millimetre is no scale; use one above 0.")
    if limits and not pixels_per_mm:
        raise UsageError("Limits need the camera's scale; give it, or one part's length.")
    if pixels_per_mm and not old.measures:
        raise UsageError(
            "This model finds no outlines; fit again, with whole parts on a plain belt."
        )
    if odd := sorted(set(limits).difference(old.class_names)):
        raise UsageError(f"The model has no class {some(odd)}; use {some(old.class_names)}.")
    if output.resolve() == model.folder.resolve():
        raise UsageError(f"{output} is the export itself; name a new folder.")
    about = {key: text for key, text in old.source.about.items() if key != "Scale"}
    about |= {"Scale": f"{pixels_per_mm:g} pixels a millimetre"} if pixels_per_mm else {}
    made = dataclasses.replace(
        old,
        pixels_per_mm=pixels_per_mm and float(pixels_per_mm),
        limits=limits,
        source=dataclasses.replace(old.source, about=about),
    )
    with tempfile.TemporaryDirectory() as temporary:
        _copy(model, staged := Path(temporary))
        if network := _onnx_network(model, is_wanted=False):
            from sip17_line.exports import onnx_folder  # Importing onnx would slow every --help.

            onnx_folder.write(made, staged, network, *onnx_folder.vectors(old, model.folder))
        claim = folder.claim(output, "settings.json", {"id": made.id})
        return finishing.publish(made, staged, output, lambda _: claim)


def _onnx_network(model: Classifier, is_wanted: bool) -> bytes | None:
    """Returns what the new folder for other programs is made from, if there is to be one."""
    manifest = model.manifest
    if not (is_wanted or ONNX_MODEL in manifest.sha256):
        return None
    name = NETWORK if NETWORK in manifest.sha256 else ONNX_MODEL
    if name not in manifest.sha256:
        raise UsageError(
            f"--formats={ONNX} needs TensorFlow for this export; give it to sip17 export instead."
        )
    manifest.verify(model.folder, name)
    return (model.folder / name).read_bytes()


def _copy(model: Classifier, staged: Path) -> None:
    """Copies the files that hold no threshold. A line PC may lack `saved_model/`."""
    for name in model.manifest.sha256:
        top = name.split("/")[0]
        if top != ONNX and (top == name or (model.folder / top).exists()):
            model.manifest.verify(model.folder, name)
            (staged / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(model.folder / name, staged / name)
