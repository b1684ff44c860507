"""The line's true error rate, from a random sample that people labelled blind."""

from collections.abc import Iterable, Sequence

from sip17_line.exports.drift import Alarm
from sip17_line.exports.manifest import Manifest
from sip17_line.station.core.classes import Classes
from sip17_line.station.core.figures import held_out
from sip17_line.station.core.line import Line
from sip17_line.station.core.status import Audit, Share, share
from sip17_line.station.store.reviews import Tally
from sip17_line.station.store.store import Store


class Auditor:
    """Counts again after each change that people make, and states the alarm."""

    def __init__(self, store: Store, line: Line) -> None:
        self._store, self._line = store, line
        self._tallies: Sequence[Tally] = ()
        self._audits: dict[str | None, Audit] = {}
        store.setups.listeners.append(self._count)
        store.database.writer.call(self._count)

    def of(self, model: str | None) -> Audit:
        """Returns what the audit says of a version, against what that promised."""
        audits = self._audits
        if model not in audits:
            audits[model] = self._summary(model)
        return audits[model]

    def error(self, since: int, until: int) -> Share:
        """Returns the share of errors among a period's audited, accepted parts."""
        return _error(self._store.reviews.tallies(since, until), self._line.setup.classes)

    def _count(self) -> None:
        self._tallies = self._store.reviews.tallies()
        self._audits = {}
        found, alarms = self.of(self._line.setup.live_id), []
        if found.verdict == "broken":
            message = (
                f"The audit found {found.error.count:,} errors in {found.error.of:,} accepted "
                f"parts, where at most {found.promised_error:.1%} was expected"
            )
            alarms = [Alarm("audit", message, "Check those labels, and then update the model.")]
        self._line.set_alarms("audit", alarms)

    def _summary(self, model: str | None) -> Audit:
        audited = [tally for tally in self._tallies if tally.model == model]
        classes, row = self._line.setup.classes, self._store.versions.rows.get(model or "")
        own = {classes.head(each).id for each in row.classes.values()} if row else set()
        answered = [t for t in audited if t.answer != "unclear"]
        damaged = [t for t in answered if t.answer == "damaged"]
        known = [
            t for t in answered if t.answer == "class" and classes.head(t.class_id or 0).id in own
        ]
        manifest = self._store.exports.manifest(model) if model else None
        bound, promise = _promise(manifest) if manifest else (1.0, "No promise is known.")
        found = _error(audited, classes)
        is_open = not found.of or bound >= 1 or found.low <= bound < found.high
        return Audit(
            labelled=_sum(answered),
            unclear=_sum(audited) - _sum(answered),
            error=found,
            unknown_accepted=found.of - _accepted(known) - _accepted(damaged),
            damaged_accepted=_accepted(damaged),
            known_accepted=share(_accepted(known), _sum(known)),
            promised_error=bound,
            promise=promise,
            verdict="open" if is_open else "broken" if found.low > bound else "kept",
        )


def _sum(tallies: Iterable[Tally]) -> int:
    return sum(tally.number for tally in tallies)


def _accepted(tallies: Iterable[Tally]) -> int:
    return _sum(tally for tally in tallies if tally.decision == "accept")


def _error(tallies: Sequence[Tally], classes: Classes) -> Share:
    answered = [tally for tally in tallies if tally.answer != "unclear"]
    named = [(tally, tally.class_id or 0) for tally in answered if tally.answer == "class"]
    right = [tally for tally, own in named if classes.head(own) is classes.head(tally.guess)]
    return share(_accepted(answered) - _accepted(right), _accepted(answered))


def _promise(manifest: Manifest) -> tuple[float, str]:
    """Returns the highest error that the export led its user to expect, and where it is from."""
    target = f"The export promised to {manifest.policy.target}."
    if bound := manifest.policy.rule.max_error:
        return bound, target
    counts = held_out(manifest)
    if not counts.accepted:
        return 1.0, "The export's accuracy is unmeasured; the audit measures it."
    measured = share(counts.wrong, counts.accepted)
    return measured.high, (
        f"{target} It mislabelled {measured.count:,} of the {measured.of:,} held-out photos that "
        f"it accepted, so an error of up to {measured.high:.1%} is to be expected."
    )
