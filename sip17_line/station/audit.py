"""The line's true error rate, from a random sample that people labelled blind."""

from collections.abc import Container, Iterable

from metrics.policy import interval
from sip17_line.exports.manifest import Manifest
from sip17_line.station.reviews import Tally
from sip17_line.station.schemas import Audit, Share


def share(count: int, of: int) -> Share:
    """Returns a share with its exact (Clopper-Pearson) 95% interval."""
    low, high = interval(count, of)
    return Share(count=count, of=of, value=count / of if of else None, low=low, high=high)


def error(tallies: Iterable[Tally]) -> Share:
    """Returns the share of wrong labels and unknown parts among the audited, accepted parts."""
    own = [t for t in tallies if t.audit and t.decision == "accept" and t.answer != "unclear"]
    return share(sum(t.count for t in own if t.label != t.guess), sum(t.count for t in own))


def summarise(
    tallies: Iterable[Tally], model: str, classes: Container[str], manifest: Manifest | None
) -> Audit:
    """Returns what the audit says of a model of these classes, against what it promised."""
    audited = [t for t in tallies if t.audit and t.model == model]
    answered = [t for t in audited if t.answer != "unclear"]
    known = [t for t in answered if t.label in classes]

    def count(some: Iterable[Tally], accepted: bool = False) -> int:
        return sum(t.count for t in some if t.decision == "accept" or not accepted)

    found = error(audited)
    bound, promise = _promise(manifest) if manifest else (1.0, "No promise is known.")
    verdict = "broken" if found.low > bound else "kept" if found.high <= bound else "open"
    return Audit(
        labelled=count(answered),
        unclear=count(audited) - count(answered),
        error=found,
        unknown_accepted=found.of - count(known, True),
        known_accepted=share(count(known, True), count(known)),
        promised_error=bound,
        promise=promise,
        verdict=verdict if found.of and bound < 1 else "open",  # type: ignore[arg-type]
    )


def held_out(manifest: Manifest) -> dict[str, int]:
    """Returns the export's counts on all the known parts that it did not train on."""
    splits = [counts for name, counts in manifest.outcomes.items() if name != "ood"]
    return {key: sum(s[key] for s in splits) for key in ("images", "accepted", "wrong")}


def _promise(manifest: Manifest) -> tuple[float, str]:
    """Returns the highest error that the export led its user to expect, and where it is from."""
    target = f"The export promised to {manifest.policy.target}."
    if bound := manifest.policy.rule.max_error:
        return bound, target
    counts = held_out(manifest)
    if not counts["accepted"]:
        return 1.0, "The export's accuracy is unmeasured; the audit measures it."
    measured = share(counts["wrong"], counts["accepted"])
    return measured.high, (
        f"{target} It mislabelled {measured.count:,} of the {measured.of:,} held-out photos that "
        f"it accepted, so an error of up to {measured.high:.1%} is to be expected."
    )
