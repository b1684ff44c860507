"""An export in words: what its policy does, and its model card."""

import json

from metrics.policy import Outcome
from metrics.runs import Record
from sip17_line.manifest import LITERT, MANIFEST, REFERENCE, SAVED_MODEL, Manifest

_SCOPE = (
    "Any guarantee covers known parts from the same distribution as the validation images.\n"
    "It does not cover unknown parts, or a change of camera or lighting."
)

_CARD = """\
# Model card

Names the part in a photo, or rejects the photo for a person to check.

## Model

| | |
|---|---|
| Method | `{record.method}`, {members} member(s), {parameters:,} parameters |
| Data | `{dataset[name]}`, fingerprint `{dataset[fingerprint]}`, {train:,} training images |
| Input | The whole picture, upright, {fit}, resized bilinearly to {size}x{size} {channels} |
| Label | The class with the best `{manifest.voting}` vote |
| Decision | Accept when the `{manifest.score}` score is below {manifest.threshold:.6g} |
| Test accuracy | {accuracy:.1%} by soft vote, with nothing rejected |

Classes, in the order of the logits:

{classes}

## Policy

Target: {manifest.policy[target]}. The threshold was picked on {validation:,} validation images.

{figures}

## Limits

{scope}
Near-copies among the validation images, or tuning on them, weaken it. An unknown part that looks
like a known one can be accepted.

## Use

    sip17 predict --model_dir=THIS_FOLDER PHOTOS --output=decisions.csv

`{files[0]}` and `{files[1]}/` hold the same network, from uint8 `images` to `logits` and
`features`. Both were checked against the run's predictions. `{files[2]}` stands for the training
data in distances, and `{files[3]}` holds the rest.
"""


def summary(manifest: Manifest) -> str:
    """Returns the policy, and what it does on the test and ood splits, for a terminal."""
    lines = [
        f"Target: {manifest.policy['target']}.",
        f"Accept when the {manifest.score} score is below {manifest.threshold:.6g} "
        f"(from {manifest.outcomes['validation']['images']:,} validation images).",
        *(f"  {name:<32}{value}" for name, value in _figures(manifest).items()),
        _SCOPE,
    ]
    return "\n".join(lines)


def render(manifest: Manifest, record: Record) -> str:
    """Returns the model card in Markdown."""
    rows = [f"| {name} | {value} |" for name, value in _figures(manifest).items()]
    # Quoted and in a code block, where no name can turn into markup.
    classes = [f"    {json.dumps(name, ensure_ascii=False)}" for name in manifest.class_names]
    centred = f"centred on a square of at least {manifest.canvas} pixels"
    return _CARD.format(
        manifest=manifest,
        record=record,
        dataset=record.dataset,
        members=record.config["ensemble_size"],
        parameters=record.cost["parameters"],
        accuracy=record.metrics["accuracy"],
        train=record.dataset["sizes"]["train"],
        validation=manifest.outcomes["validation"]["images"],
        size=manifest.image_size,
        fit=centred if manifest.canvas else "stretched to a square",
        channels="RGB" if manifest.color else "grey",
        classes="\n".join(classes),
        figures="\n".join(["| Held-out images | Result |", "|---|---|", *rows]),
        scope=_SCOPE,
        files=(LITERT, SAVED_MODEL, REFERENCE, MANIFEST),
    )


def _figures(manifest: Manifest) -> dict[str, str]:
    test = Outcome(**manifest.outcomes["test"])
    caught = "not measured: the run has no ood split"
    if "ood" in manifest.outcomes:
        ood = Outcome(**manifest.outcomes["ood"])
        caught = _share(ood.images - ood.accepted, ood.images)
    return {
        "Known parts accepted (test)": _share(test.accepted, test.images),
        "Error among the accepted": _share(test.wrong, test.accepted),
        "Unknown parts caught (ood)": caught,
    }


def _share(count: int, total: int) -> str:
    return f"{count / total:.1%} ({count:,} of {total:,})" if total else "undefined (0 of 0)"
