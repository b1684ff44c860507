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

from metrics.policy import Policy
from sip17_core import files, folder
from sip17_core.errors import UsageError
from sip17_line.exports import finishing, rules
from sip17_line.exports.manifest import FINDER, FITTED_SCORE, ONNX, Manifest
from sip17_line.exports.request import FOR_CAD, Options, Request, Rule
from sip17_tfds import Source

if TYPE_CHECKING:
    from sip17_line.fitting.examples.photos import Photos
    from sip17_line.fitting.fitted import Fitted, Task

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
    from sip17_line.fitting import drafting, pretrained
    from sip17_line.fitting.examples.photos import Photos
    from sip17_line.fitting.fitted import Task
    from sip17_line.fitting.millimetres import Millimetres
    from sip17_line.fitting.report import page, run_folder
    from sip17_line.fitting.threshold import basis

    options, output = options or Options(), Path(output_dir)
    source = photos if isinstance(photos, Source) else Source(manual_dir=str(photos or "") or None)
    if not (
        source.manual_dir or source.labels or source.dataset or options.cad or options.reviewed_dir
    ):
        raise UsageError("No photos were named; give their folder, or --cad.")
    if options.small and not trainer:
        raise UsageError("small=True trains with TensorFlow; call baselines.experiments.fit.fit.")
    rules.check(policy, unknown_dir, formats)
    found = Photos(source, options)
    if not found.catalog.items:
        basis.check_needs_no_labels(policy)
    if len(found.class_names) == 1 and options.score not in (None, FITTED_SCORE, "distance"):
        raise UsageError(f"--score={options.score} needs two classes to choose between; drop it.")
    millimetres = Millimetres(found, options)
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
        policy, draft = drafting.draft(fitted, task, request, millimetres)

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
        page.write(output / REPORT, made, fitted, found, output / EXPORT)
        if not trainer:
            run_folder.write(output / RUN, fitted, options.seed)
        return made


def _identity(photos: "Photos", options: Options, policy: Policy | None) -> dict[str, Any]:
    data = dataclasses.asdict(photos.source)
    data = {k: v for k, v in data.items() if k not in ("manual_dir", "data_dir", "test_on_real")}
    rule = str(policy or "the default")
    # An earlier release's folder has none of these. `Photos.digest` stands for the folders.
    newer = "frames", "examples", "cad", "pixels_per_mm", "inspect", "limits", *FOR_CAD
    given = dataclasses.asdict(options)
    given |= {"cad": None, "unlabelled": None}
    settings = {k: v for k, v in given.items() if k not in newer or v != getattr(Options, k)}
    return data | settings | {"rule": rule, "photos": photos.digest()}
