"""The one page that says what a fit made, with pictures of where it fails."""

from pathlib import Path
from typing import Any

import numpy as np

from metrics import scores
from sip17_core import files
from sip17_line.exports import card, outcomes
from sip17_line.exports.manifest import Manifest
from sip17_line.exports.outcomes import Judged
from sip17_line.fitting.examples.photos import Photos
from sip17_line.fitting.fitted import Fitted
from sip17_line.fitting.report import heat_maps, sheets
from sip17_line.fitting.threshold.basis import AcceptNone

_MOST_PICTURES = 14
_BINS = 40


def ranking(fitted: Fitted) -> str:
    """Returns a line with the figures that need no threshold."""
    split, unknown = fitted.measured_on, fitted.judged("ood")
    if not split:
        return "Accuracy: unmeasured, since no real photo is labelled."
    known, where = fitted.judged(split), "out of fold" if split == "train" else f"on {split}"
    line = f"Accuracy {where}, with nothing rejected: {known.correct.mean():.1%}."
    if len(unknown):
        auroc = scores.auroc(known.scores, unknown.scores)
        line += f" Unknown-part AUROC of the {fitted.score} score: {auroc:.3f}."
    return line


def write(path: Path, manifest: Manifest, fitted: Fitted, photos: Photos, export: Path) -> None:
    """Writes the page, which needs no other file."""
    split = fitted.measured_on or "train"
    known, unknown = fitted.judged(split), fitted.judged("ood")
    counts = known.outcome(manifest.threshold)
    headline = {
        "Accuracy, with nothing rejected": outcomes.share(int(known.correct.sum()), len(known)),
        "Known parts accepted": outcomes.share(counts["accepted"], len(known)),
        "Error among the accepted": outcomes.share(counts["wrong"], counts["accepted"]),
    }
    if not len(known):
        headline = {"Accuracy": "unmeasured"}
    if len(unknown):
        caught = int((unknown.scores >= manifest.threshold).sum())
        headline["Unknown parts caught"] = outcomes.share(caught, len(unknown))
    elif (estimate := manifest.policy.caught) is not None:
        headline["Unknown parts caught"] = f"{estimate:.0%} {card.CAUGHT}"
    if damaged := manifest.outcomes.get("damaged"):
        rejected = damaged["images"] - damaged["accepted"]
        headline["Damaged parts caught"] = outcomes.share(rejected, damaged["images"])
    if len(unknown) and len(known):
        headline["Unknown-part AUROC"] = f"{scores.auroc(known.scores, unknown.scores):.3f}"
    is_accepted = known.scores < manifest.threshold
    galleries = [
        ("Accepted with the wrong label", split, is_accepted & ~known.correct, 1),
        ("Unknown parts that were accepted", "ood", unknown.scores < manifest.threshold, 1),
        ("Known parts that were rejected", split, ~is_accepted, -1),
    ]
    _, firsts = np.unique(fitted.data.train.labels, return_index=True)
    train = fitted.data.train
    html = sheets.render(
        "report/page.html.jinja",
        manifest=manifest,
        fitted=fitted,
        measured_on="out-of-fold" if fitted.measured_on == "train" else fitted.measured_on,
        headline=headline,
        promise=card.promise(manifest),
        warnings=card.warnings(manifest),
        tables=list(card.tables(manifest)),
        histogram=_histogram(known, unknown, manifest.threshold),
        heat_maps=heat_maps.sheets(export, fitted, photos) if manifest.inspects else [],
        pairs=dict(list(fitted.pairs.items())[:100]),
        uri=sheets.uri,
        classes=[(train.parts[row], sheets.uri(train.images[row])) for row in firsts[:100]],
        swept=_swept(fitted, manifest.threshold),
        frames=sheets.frames(photos.framed),
        galleries=[_gallery(fitted, *gallery) for gallery in galleries],
    )
    with files.atomic_write(path) as file:
        file.write(html.encode(errors="backslashreplace"))


def _gallery(fitted: Fitted, title: str, split: str, mask: np.ndarray, sign: int) -> dict[str, Any]:
    judged, photos = fitted.judged(split), getattr(fitted.data, split)
    places = fitted.crossed if split == "train" else np.arange(len(photos))
    rows = np.flatnonzero(mask)[np.argsort(sign * judged.scores[mask])][:_MOST_PICTURES]
    cards = [
        (
            sheets.uri(photos.images[places[i]]),
            photos.ids[places[i]],
            judged.parts[i],
            judged.labels[i],
        )
        for i in rows
    ]
    return {"title": title, "count": int(mask.sum()), "cards": cards}


def _swept(fitted: Fitted, threshold: float) -> dict[str, dict[str, dict[str, int]]]:
    """Returns the outcome for each change and strength."""
    return {
        title: {words: judged.outcome(threshold) for words, judged in steps.items()}
        for title, steps in fitted.changed.items()
    }


def _histogram(known: Judged, unknown: Judged, threshold: float) -> dict[str, Any]:
    """Returns bar heights and the threshold's place, all from 0 to 1, if there are photos."""
    if not len(known) or threshold == AcceptNone().threshold():
        return {}
    both = known.scores, unknown.scores
    low, high = np.quantile(np.concatenate(both), [0, 0.98])
    pad = 0.05 * (high - low) + 1e-9
    low, high = min(low, threshold) - pad, max(high, threshold) + pad
    counts = [np.histogram(x.clip(low, high), _BINS, (low, high))[0] for x in both]
    bars = [(count / max(count.max(), 1)).tolist() for count in counts]
    return {"known": bars[0], "unknown": bars[1], "at": (threshold - low) / (high - low)}
