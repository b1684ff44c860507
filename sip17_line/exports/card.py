"""An export in words: what its policy does, and its model card."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence

from sip17_line.exports import outcomes
from sip17_line.exports.manifest import Manifest
from sip17_line.exports.records import Basis

_SCOPE = (
    "Any guarantee covers known parts from the same distribution as those images.\n"
    "It does not cover unknown parts, or a change of camera or lighting."
)
_ESTIMATE = (
    "That is an estimate, not a guarantee: each photo was scored by a model that had not seen it,\n"
    "but the same photos chose the settings and train the exported model. It says nothing of\n"
    "unknown parts, or of another camera or lighting."
)
CAUGHT = "estimated from classes left out. Closer look-alikes are caught less often."

_CARD = """\
# Model card

Names the part in a photo, or rejects the photo for a person to check.

## Model

| | |
|---|---|
| Id | `{manifest.id}` |
{about}
| Input | The picture, upright, {fit}, resized bilinearly to {size}x{size} {channels} |
| Label | The class with the best `{manifest.voting}` vote |
| Decision | Accept when the `{manifest.score}` score is below {manifest.threshold:.6g} |

Classes, in the order of the logits:

{classes}

## Policy

{policy}

## Limits

Near-copies among the images that set the threshold, or tuning on them, weaken what they show. An
unknown part that looks like a known one can be accepted.

## Use

    sip17 predict --model_dir=THIS_FOLDER PHOTOS --output=decisions.csv
"""


def summary(manifest: Manifest) -> str:
    """Returns the policy, what it does to each class, and any warnings, for a terminal."""
    lines = promise(manifest)
    for title, rows in tables(manifest):
        lines += ["", title, *(f"  {line}" for line in outcomes.aligned(rows))]
    if (caught := manifest.policy.caught) is not None:
        lines += ["", f"Unknown parts caught: about {caught:.0%}, {CAUGHT}"]
    elif "ood" not in manifest.outcomes:
        lines += ["", "Unknown parts caught: not measured, as the data has no ood split."]
    if found := warnings(manifest):
        lines += ["", *(f"Warning: {line}" for line in found)]
    return "\n".join(lines)


def promise(manifest: Manifest) -> list[str]:
    """Returns the target, the threshold, and what is and is not guaranteed."""
    basis = manifest.policy.basis
    if not basis.is_measured:
        return [f"Target: {manifest.policy.target}.", *manifest.policy.advice]
    return [
        f"Target: {manifest.policy.target}.",
        f"Accept when the {manifest.score} score is below {manifest.threshold:.6g} "
        f"(from {manifest.outcomes['validation']['images']:,} {basis} images).",
        _ESTIMATE if basis == Basis.OUT_OF_FOLD else _SCOPE,
        *manifest.policy.advice,
    ]


def tables(manifest: Manifest) -> Iterator[tuple[str, Sequence[Sequence[str]]]]:
    """Yields the title and the rows of the table of known parts, and of unknown ones if any."""
    if "test" in manifest.by_class:
        yield "On the test images, with 95% intervals:", outcomes.known_rows(_known(manifest))
    elif manifest.by_class.get("validation"):
        title = "On the images that set the threshold, with 95% intervals:"
        yield title, outcomes.known_rows(_known(manifest))
    if "ood" in manifest.by_class:
        yield "On unknown parts:", outcomes.unknown_rows(manifest.by_class["ood"])
    if damaged := manifest.by_class.get("damaged"):
        yield "On damaged parts:", outcomes.unknown_rows(damaged, "Damaged part")
    if manifest.limits:
        rows = [(name, *limits.words()) for name, limits in manifest.limits.items()]
        yield "Limits, which the figures above leave out:", [("Part", "Length", "Width"), *rows]


def warnings(manifest: Manifest) -> list[str]:
    """Returns what a reader must know before the export goes on a line."""
    # A class that the test images lack is judged by those that set the threshold.
    known = {**manifest.by_class.get("validation", {}), **_known(manifest)}
    own = outcomes.warnings(known, manifest.by_class.get("ood", {}))
    damaged = outcomes.total(manifest.by_class.get("damaged", {}))
    if 2 * damaged["accepted"] > damaged["images"]:
        cure = "add photos of good ones, or move closer" if manifest.inspects else "give --inspect"
        own = iter([*own, f"Most damaged parts are accepted; {cure}."])
    rejects_all = manifest.policy.basis == Basis.NO_PHOTOS
    return [*(notice.text for notice in manifest.policy.warnings), *(() if rejects_all else own)]


def _known(manifest: Manifest) -> Mapping[str, outcomes.Counts]:
    return manifest.by_class.get("test") or manifest.by_class.get("validation", {})


def render(manifest: Manifest) -> str:
    """Returns the model card in Markdown."""
    # Names stand in code blocks, where none can turn into markup.
    classes = [f"    {json.dumps(name, ensure_ascii=False)}" for name in manifest.class_names]
    centred = f"centred on a square of at least {manifest.canvas} pixels"
    about = manifest.source.about
    return _CARD.format(
        manifest=manifest,
        about="\n".join(f"| {key} | {_escaped(text)} |" for key, text in about.items()),
        size=manifest.image_size,
        fit=centred if manifest.canvas else "stretched to a square",
        channels="RGB" if manifest.color else "grey",
        classes="\n".join(classes),
        policy="\n".join(f"    {line}".rstrip() for line in summary(manifest).splitlines()),
    ).replace("|\n\n|", "|\n|")


def backbone_line(backbone: Mapping[str, str]) -> str:
    """Returns the card's words on pretrained weights, from their name, licence and digest."""
    return f"{backbone['name']}, licence {backbone['licence']}, SHA-256 {backbone['digest'][:16]}"


def _escaped(text: str) -> str:
    return re.sub(r"([\\`*<>\[\]|&])", r"\\\1", " ".join(text.split()))
