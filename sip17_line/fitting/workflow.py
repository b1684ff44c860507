"""A fit from end to end: read, train, set the threshold, and write the export and the report."""

import contextlib
import dataclasses
import functools
import hashlib
import os
import sys
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from metrics.policy import Policy
from sip17_core import files, folder
from sip17_core.errors import UsageError
from sip17_line.exports import finishing, rules
from sip17_line.exports.manifest import DEFAULT_VOTING, FINDER, FITTED_SCORE, ONNX, Manifest
from sip17_line.exports.records import Concern, Notice, Provenance
from sip17_line.exports.request import FOR_CAD, Options, Request, Rule
from sip17_tfds import Source
from sip17_tfds.errors import some

if TYPE_CHECKING:
    from sip17_line.fitting.examples.photos import Photos
    from sip17_line.fitting.fitted import Fitted, Task
    from sip17_line.fitting.threshold import Evidence

MARKER, EXPORT, REPORT, RUN = "fit.json", "export", "report.html", "run"


def _say(*lines: str) -> None:
    print(*lines, sep="\n", file=sys.stderr, flush=True)


def fit(
    photos: files.StrPath | Source | None,
    output_dir: files.StrPath,
    policy: Policy | None = None,
    options: Options | None = None,
    *,
    unknown_dir: files.StrPath | None = None,
    formats: Sequence[str] = (),
    trainer: "Callable[[Task], Fitted] | None" = None,
) -> Manifest:
    """Writes `export/`, `run/` and `report.html` into `output_dir`, and returns the manifest.

    Decoded photos and their features are cached, so a fit that was interrupted, or one with more
    photos, does little of that work again.

    Args:
        photos: A folder or zip, or a `Source` whose size and colour are left to `options`.
            With `options.cad` or a table of examples in `options.reviewed_dir` there may be none.
        output_dir: A new or empty folder, or one of the same fit.
        policy: The rule for the threshold. By default 95% of known parts are accepted, or 90%
            while there are few photos.
        options: Anything else.
        unknown_dir: Photos of unknown parts for `LeastCost`, none of them from the ood split.
        formats: `onnx` adds a folder for other programs.
        trainer: Makes the network, in place of the ensemble on a pretrained backbone.

    Raises:
        Sip17Error: The photos, an option or the folder cannot be used.
    """
    # Not at the top, so that --help and a wrong flag wait for none of them.
    from sip17_line.fitting import pretrained, threshold
    from sip17_line.fitting.examples.photos import Photos
    from sip17_line.fitting.fitted import Task
    from sip17_line.fitting.report import page, run_folder

    options, output = options or Options(), Path(output_dir)
    source = photos if isinstance(photos, Source) else Source(manual_dir=photos and str(photos))
    if not (
        source.manual_dir or source.labels or source.dataset or options.cad or options.reviewed_dir
    ):
        raise UsageError("No photos were named; give their folder, or --cad.")
    if options.small and not trainer:
        raise UsageError("small=True trains with TensorFlow; call baselines.experiments.fit.fit.")
    rules.check(policy, unknown_dir, formats)
    found = Photos(source, options)
    if not found.catalog.items:
        threshold.check_needs_no_labels(policy)
    if len(found.class_names) == 1 and options.score not in (None, FITTED_SCORE, "distance"):
        raise UsageError(f"--score={options.score} needs two classes to choose between; drop it.")
    identity = _identity(found, options, policy)
    folder.check(output, MARKER, identity)
    with contextlib.ExitStack() as stack:
        staged = Path(stack.enter_context(tempfile.TemporaryDirectory()))

        @functools.cache
        def claim() -> Path:
            stack.enter_context(folder.claim(output, MARKER, identity))
            return output

        task = Task(found, options, policy, staged, ONNX in formats, claim, _say)
        fitted = (trainer or pretrained.train)(task)
        _say("Chose:", *(f"  {key}: {text}" for key, text in fitted.chosen.items()))
        if finder := found.finder():
            finder.save(staged / FINDER)
        unknown = os.fspath(unknown_dir) if unknown_dir else None
        request = Request(source, options, Rule.of(policy), unknown, tuple(formats)).absolute()
        policy, draft = _draft(fitted, task, request)

        def claim_export(_: Manifest) -> contextlib.AbstractContextManager[Any]:
            # Only now, so that a refused rule leaves the folder free. The same names may hold other
            # pixels, which shows only once they are read.
            photos_used = {"photos": fitted.data.fingerprint}
            if found.unlabelled.items:
                pixels = found.read_unlabelled(fitted.data).images
                photos_used["unlabelled"] = hashlib.sha256(pixels.data).hexdigest()[:16]
            return folder.claim(claim() / EXPORT, "settings.json", photos_used)

        made = finishing.finish(draft, policy, output / EXPORT, claim_export, unknown_dir)
        _say(page.ranking(fitted))
        page.write(output / REPORT, made, fitted, found.framed)
        if not trainer:
            run_folder.write(output / RUN, fitted, options.seed)
        return made


def _identity(photos: "Photos", options: Options, policy: Policy | None) -> dict[str, Any]:
    data = dataclasses.asdict(photos.source)
    data = {k: v for k, v in data.items() if k not in ("manual_dir", "data_dir", "test_on_real")}
    rule = str(policy or "the default")
    # An earlier release's folder has none of these. `Photos.digest` stands for the folders.
    newer, given = ("frames", "examples", "cad", *FOR_CAD), dataclasses.asdict(options)
    given |= {"cad": None, "unlabelled": None}
    settings = {k: v for k, v in given.items() if k not in newer or v != getattr(Options, k)}
    return data | settings | {"rule": rule, "photos": photos.digest()}


def _draft(fitted: "Fitted", task: "Task", request: Request) -> tuple[Policy, finishing.Draft]:
    data, photos = fitted.data, task.photos
    judged = {name: fitted.judged(name) for name in ("validation", "test", "ood")}
    policy, held, promise = _basis(fitted, task)
    promise.warnings[:0] = photos.warnings(data.pixel_scale)
    if drawn := sorted(set(data.class_names).difference(photos.catalog.class_names)):
        text = (
            f"No labelled photo shows {some(drawn)}, so the accuracy on it is unmeasured. The "
            "station's audit measures it."
        )
        promise.warnings.append(Notice(text, Concern.UNMEASURED, drawn))
    about = {"Data": f"fingerprint {data.fingerprint}, {len(data.train):,} training images"}
    has_photos = len(data.train) or fitted.guessed
    if has_photos and fitted.pairs and all(own[0].photo is None for own in fitted.pairs.values()):
        promise.warnings.append(
            Notice(
                "No photo shows a part that has a CAD file, so the model may know those parts by "
                "being rendered, and miss them on the line; add some to --unlabelled."
            )
        )
    images = [split.images for split in (data.train, data.validation, data.test, data.ood)]
    images.append(np.array([pair.render for pairs in fitted.pairs.values() for pair in pairs]))
    return policy, finishing.Draft(
        staged=task.staged,
        fields={
            **data.preprocessing,
            "pixel_scale": data.pixel_scale,
            "class_names": list(data.class_names),
            "voting": DEFAULT_VOTING,
            "score": fitted.score,
            "signals": fitted.signals,
            "source": Provenance(fitted.about | about | fitted.chosen, request, photos.renamed),
        },
        judged=judged | {"validation": held},
        promise=promise,
        baselines=photos.baselines(data, fitted.guessed),
        ood=fitted.predictions("ood"),
        onnx=fitted.onnx if task.as_onnx else None,
        samples=lambda: np.concatenate([s[:: 1 + len(s) // 6] for s in images if len(s)]),
    )


def _basis(fitted: "Fitted", task: "Task") -> "Evidence":
    """Returns what sets the threshold, with a word on how far its figures hold."""
    from sip17_line.fitting import threshold
    from sip17_line.fitting.examples import sessions

    data, photos = fitted.data, task.photos
    validation, unseen = fitted.judged("validation"), fitted.judged("train")
    # Reviewed photos are mostly rejects, whose high scores would loosen the threshold. They count
    # only for a part that nothing else shows.
    new, guessed = photos.new_classes(data), fitted.guessed_out_of_fold
    counts = ~photos.is_reviewed(data.train.ids)[fitted.crossed]
    counts |= np.isin(unseen.parts, sorted(set(new).difference(fitted.guessed.values())))
    labelled = validation + unseen[counts]
    has_each = all((labelled.parts == name).sum() > 1 for name in data.class_names)
    if photos.renders and guessed is not None and len(labelled) < threshold.LEAST and not has_each:
        return threshold.without_labels(task.policy, labelled + guessed, bool(fitted.measured_on))
    blocks = None if fitted.blocks is None else fitted.blocks[counts]
    found = threshold.basis(
        task.policy,
        validation,
        unseen[counts],
        data.class_names,
        new,
        blocks,
        len(data.train),
        photos.is_added(data.train.ids)[fitted.crossed][counts],
    )
    measured = getattr(data, fitted.measured_on or "train")
    day = sessions.describe(
        data.train.labels,
        photos.sessions(data.train.ids),
        None if measured is data.train else photos.sessions(measured.ids),
    )
    found.promise.advice.append(day)
    return found
