"""From a fitted model to the draft of its export: the threshold's rule, and what it promises."""

import dataclasses

import numpy as np

from metrics.policy import Policy
from sip17_line.exports import finishing, labelled
from sip17_line.exports.inputs import Measured, Measuring
from sip17_line.exports.manifest import DEFAULT_VOTING
from sip17_line.exports.records import Concern, Provenance
from sip17_line.exports.request import Request
from sip17_line.fitting import from_cad
from sip17_line.fitting.examples import repeats, sessions
from sip17_line.fitting.fitted import Fitted, Task
from sip17_line.fitting.millimetres import Millimetres
from sip17_line.fitting.threshold import basis


def draft(
    fitted: Fitted, task: Task, request: Request, millimetres: Millimetres
) -> tuple[Policy, finishing.Draft]:
    """Returns the rule for the threshold, and all else that the export is made of."""
    data, photos = fitted.data, task.photos
    measurer = photos.measurer(data)
    scale = millimetres.pixels_per_mm(measurer, data.train)
    measuring = dataclasses.replace(measurer.measuring, outline=measurer.has_outline or bool(scale))
    about = {"Data": f"fingerprint {data.fingerprint}, {len(data.train):,} training images"}
    about |= {"Scale": f"{scale:g} pixels a millimetre"} if scale else {}
    fields = {
        **data.preprocessing,
        "pixel_scale": data.pixel_scale,
        "class_names": list(data.class_names),
        "voting": DEFAULT_VOTING,
        "score": fitted.score,
        "signals": fitted.signals,
        "measuring": measuring if fitted.signals or scale else Measuring(),
        "pixels_per_mm": scale,
        "limits": millimetres.limits,
        "source": Provenance(fitted.about | about | fitted.chosen, request, photos.renamed),
    }
    judged = {name: fitted.judged(name) for name in ("test", "ood")}
    damaged = np.empty(0)
    if photos.damaged.defects:
        model = finishing.provisional(fields, task.staged)
        defects, judged["damaged"] = labelled.damaged(model, photos.damaged, photos.boxes)
        damaged = judged["damaged"].scores[[defect.item.split != "test" for defect in defects]]
    policy, judged["validation"], promise = basis.choose(
        task.policy, _evidence(fitted, task, damaged)
    )

    more = {}
    if fitted.repeats is not None and len(data.train):
        same = repeats.joined(fitted.repeats, photos.tracks(data.train.ids))
        more = repeats.needed(data.train.parts, same)
    more = {name: count for name, count in more.items() if name not in fitted.pairs}
    warnings = [*photos.warnings(data.pixel_scale), *promise.warnings]
    if any(notice.code == Concern.BELT for notice in warnings):  # Then the labels are not to blame.
        warnings = [notice for notice in warnings if notice.code != Concern.CONFUSED]
    warnings += [*from_cad.warnings(task, fitted), *([repeats.warning(more)] if more else ())]
    warnings += millimetres.warnings(measurer, data.train, scale)
    advice = promise.advice + [_of_another_day(fitted, task)] * promise.basis.is_measured

    splits = data.train, data.validation, data.test, data.ood
    picks = [(split, slice(None, None, 1 + len(split) // 6)) for split in splits if len(split)]
    renders = [pair.render for pairs in fitted.pairs.values() for pair in pairs[:1]][:6]
    ids = [name for split, rows in picks for name in split.ids[rows]]
    return policy, finishing.Draft(
        staged=task.staged,
        fields=fields,
        judged=judged,
        promise=dataclasses.replace(promise, advice=advice, warnings=warnings, parts_needed=more),
        baselines=photos.baselines(data, fitted.guessed),
        ood=fitted.predictions("ood"),
        left_out=fitted.left_out,
        onnx=fitted.onnx if task.as_onnx else None,
        samples=lambda: np.stack([*(x for s, rows in picks for x in s.images[rows]), *renders]),
        measured=lambda: [*measurer(ids, sized=measuring.outline), *[Measured()] * len(renders)],
    )


def _evidence(fitted: Fitted, task: Task, damaged: np.ndarray) -> basis.Evidence:
    data, photos, unseen = fitted.data, task.photos, fitted.judged("train")
    # Reviewed photos are mostly rejects, whose high scores would loosen the threshold. They count
    # only for a part that nothing else shows.
    new, is_reviewed = photos.new_classes(data), photos.is_reviewed(data.train.ids)[fitted.crossed]
    counts = ~is_reviewed | np.isin(unseen.parts, sorted(set(new) - set(fitted.guessed.values())))
    rows = np.flatnonzero(counts)
    if fitted.repeats is not None:
        same = repeats.to_hold_out(fitted.repeats, data.train.labels)[fitted.crossed]
        rows = rows[np.sort(np.unique(same[rows], return_index=True)[1])]
    return basis.Evidence(
        validation=fitted.judged("validation"),
        unseen=unseen[rows],
        class_names=data.class_names,
        new=new,
        blocks=rows if fitted.blocks is None else fitted.blocks[rows],
        photos=len(data.train) if len(data.train) > len(fitted.crossed) else 0,
        is_added=photos.is_added(data.train.ids)[fitted.crossed][rows],
        guessed=fitted.guessed_out_of_fold if fitted.pairs else None,
        has_labels=bool(fitted.measured_on),
        damaged=damaged,
        reviewed=unseen.scores[~counts],
    )


def _of_another_day(fitted: Fitted, task: Task) -> str:
    train, measured = fitted.data.train, getattr(fitted.data, fitted.measured_on or "train")
    others = None if measured is train else task.photos.sessions(measured.ids)
    return sessions.describe(train.labels, task.photos.sessions(train.ids), others)
