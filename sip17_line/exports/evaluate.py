"""Measures one export on labelled photos, or compares two on them, image by image."""

import collections
import csv
import io
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from metrics import scores
from sip17_core import files
from sip17_core.errors import UsageError
from sip17_line.exports import labelled, outcomes
from sip17_line.exports.classifier import Classifier, Decision
from sip17_line.exports.outcomes import Judged
from sip17_tfds import Source

RIGHT, CHECKED, WRONG = "sorted right", "rejected", "sorted wrong"

_MOST_CHANGES = 15
_HEADER = "photo,part,label_A,"


def fate(decision: Decision, part: str | None) -> str:
    """Returns what becomes of a labelled photo. It is sorted right only if all its parts are.

    Args:
        decision: The photo's.
        part: The class of all that it shows, or None for an unknown part.
    """
    each = decision.parts or (decision,)
    if any(d.decision == "accept" and d.label != part for d in each):
        return WRONG
    return RIGHT if all(d.decision == "accept" for d in each) else CHECKED


class Evaluation:
    """What one export did with the photos `ids`. A class that it lacks is an unknown part to it.

    Attributes:
        judged: A row for each part.
        fates: `RIGHT`, `CHECKED` or `WRONG` for each photo.
        labels: The names that each photo's parts got.
        scores: The highest score in each photo, if it shows a part.
        damaged: A row for each photo of a damaged part.
    """

    def __init__(self, answers: labelled.Answers, damaged: Judged | None = None) -> None:
        self.damaged = damaged
        self.manifest, self.judged, self.seen = answers.manifest, answers.judged(), answers.seen
        self.ids, self.parts = ([getattr(i, key) for i in answers.items] for key in ("id", "part"))
        self.fates = np.array(list(map(fate, answers.decisions, self.parts)))
        each = [[part.decision for part in parts] for parts in answers.parts]
        self.labels = [", ".join(sorted({str(d.label) for d in own})) for own in each]
        self.scores = [max((d.score or 0 for d in own), default=None) for own in each]

    def summary(self) -> str:
        """Returns the figures of each class, with intervals and warnings."""
        is_known = np.isin(self.judged.parts, self.manifest.class_names)
        known, unknown = self.judged[is_known], self.judged[~is_known]
        counts = [part.by_class(self.manifest.threshold) for part in (known, unknown)]
        lines = []
        if len(known):
            accuracy = outcomes.share(int(known.correct.sum()), len(known))
            lines += [f"Accuracy, with nothing rejected: {accuracy}", ""]
            lines += [*outcomes.aligned(outcomes.known_rows(counts[0])), ""]
        if len(unknown):
            lines += [*outcomes.aligned(outcomes.unknown_rows(counts[1])), ""]
        if self.damaged:
            caught = self.damaged.by_class(self.manifest.threshold)
            lines += [*outcomes.aligned(outcomes.unknown_rows(caught, "Damaged part")), ""]
        if len(known) and self.damaged:
            lines.append(f"Damage AUROC: {scores.auroc(known.scores, self.damaged.scores):.4f}")
        if len(known) and len(unknown):
            lines.append(f"Unknown-part AUROC: {scores.auroc(known.scores, unknown.scores):.4f}")
        lines += [f"Warning: {line}" for line in outcomes.warnings(*counts)]
        if self.seen:
            lines.append(
                f"Warning: At least {self.seen:,} of the {len(self.ids):,} photos are ones that "
                "this model learnt from, which flatters it; measure on new photos."
            )
        return "\n".join(lines).rstrip()


def evaluate(
    model_dirs: Sequence[files.StrPath], photos: files.StrPath | Source
) -> list[Evaluation]:
    """Returns each export's answers for the same photos: their test and ood splits, or all."""
    source = photos if isinstance(photos, Source) else Source(manual_dir=str(photos))
    models = [Classifier.load(folder) for folder in model_dirs]
    catalog, items = labelled.find(source, preferred="test")
    answers = labelled.run(models, catalog, items, source.skip_damaged)
    return [*map(Evaluation, answers, (labelled.damaged(model, catalog)[1] for model in models))]


def comparison(a: Evaluation, b: Evaluation) -> str:
    """Returns what became of each photo under A and under B, and whether that may be chance."""
    from scipy.stats import binomtest  # Not at the top: it takes a second to import.

    fates_a, fates_b, order = a.fates, b.fates, (RIGHT, CHECKED, WRONG)
    pairs = collections.Counter(zip(fates_a.tolist(), fates_b.tolist(), strict=True))
    table = [("", *(f"B {kind}" for kind in order))]
    table += [(f"A {x}", *(f"{pairs[x, y]:,}" for y in order)) for x in order]
    lines = ["Photo by photo:", *outcomes.aligned(table)]
    for name, own, other in (("A", a, b), ("B", b, a)):
        if extra := sorted({*own.manifest.class_names} - {*other.manifest.class_names}):
            lines.append(f"Only {name} knows {', '.join(map(repr, extra))}.")
    for kind in (RIGHT, WRONG):
        only_a, only_b = (sum(pairs[pair] for pair in row) for row in _discordant(kind, order))
        chance = binomtest(only_a, only_a + only_b).pvalue if only_a + only_b else 1  # McNemar's.
        lines.append(
            f"{kind.capitalize()} by A alone: {only_a:,}; by B alone: {only_b:,} "
            f"(p = {chance:.2g} if the two were alike)."
        )
    changed = np.flatnonzero(fates_a != fates_b).tolist()
    changed = sorted(changed, key=lambda i: (fates_b[i] != WRONG, fates_a[i] != WRONG))
    if changed:
        rows = [("Photo", "A", "B")]
        for i in changed[:_MOST_CHANGES]:
            cells = (f"{fates[i]} ({e.labels[i]})" for e, fates in ((a, fates_a), (b, fates_b)))
            rows.append((a.ids[i], *cells))  # type: ignore[arg-type]
        title = f"{len(rows) - 1} of the {len(changed):,} photos that changed, B's mistakes first:"
        lines += ["", title, *outcomes.aligned(rows)]
    return "\n".join(lines)


def _discordant(kind: str, order: Sequence[str]) -> list[list[tuple[str, str]]]:
    others = [other for other in order if other != kind]
    return [[(kind, other) for other in others], [(other, kind) for other in others]]


def write_rows(path: Path, evaluations: Sequence[Evaluation]) -> None:
    """Writes a CSV row for each photo. It replaces only an earlier such file."""
    if path.is_dir() or (path.exists() and not path.read_bytes().startswith(_HEADER.encode())):
        raise UsageError(f"--output={path} holds something else; name another file.")
    columns: dict[str, Any] = {"photo": evaluations[0].ids, "part": evaluations[0].parts}
    for name, each in zip("AB", evaluations, strict=False):
        found = {"label": each.labels, "outcome": each.fates.tolist(), "score": each.scores}
        columns |= {f"{key}_{name}": values for key, values in found.items()}
    text = io.StringIO()
    for row in [columns, *zip(*columns.values(), strict=True)]:
        csv.writer(text).writerow(
            files.spreadsheet_text(c) if isinstance(c, str) else c for c in row
        )
    with files.atomic_write(path) as file:
        file.write(text.getvalue().encode(errors="backslashreplace"))
