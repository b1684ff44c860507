"""Makes new versions: by a fit on all that is known, from an upload, or with new limits."""

import shutil
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from sip17_core.errors import Sip17Error
from sip17_line.exports import calibrate, request
from sip17_line.exports.limits import Limits
from sip17_line.exports.records import Concern
from sip17_line.station.core.errors import Conflict, Invalid
from sip17_line.station.core.model import Version
from sip17_line.station.core.records import Record
from sip17_line.station.learning import compare, normal
from sip17_line.station.learning.jobs import Job, Jobs
from sip17_line.station.learning.sources import LEAST, Sources
from sip17_line.station.learning.teaching import Teacher
from sip17_line.station.learning.training_set import TrainingSet
from sip17_line.station.store import exports
from sip17_line.station.store.examples import Example, Origin
from sip17_line.station.store.store import Store
from sip17_tfds.errors import some

PLAIN_FIT = request.Request()  # For a station that has only its own examples.


class Updater:
    """Any thread may call it. A version goes live unasked only if it lets no more parts through."""

    def __init__(self, store: Store, teacher: Teacher, jobs: Jobs, photos: str | None) -> None:
        """`photos` says where the given export's are, if they have moved."""
        self._store, self._teacher, self._jobs, self._photos = store, teacher, jobs, photos

    def sources(self) -> Sources:
        """Returns what an update could learn from now."""
        return Sources(self._store, self._photos)

    def training_set(self, sources: Sources, more: Sequence[Example] = ()) -> TrainingSet:
        """Returns what an update fits on, beside any photos of the given export."""
        look = self._teacher.look(self._store.examples.of(Origin.TAUGHT))
        return TrainingSet(self._store, sources, look, more)

    def obstacle(self, sources: Sources, taught: Sequence[Example] = ()) -> str | None:
        """Returns why no update can run, and the way around it."""
        if damage := self._store.database.damage:
            return f"{damage}, so an update might miss labels."
        boxes = [one.box for one in taught if one.box]
        if region := self._teacher.scene.view.region:
            inside = [b for b in boxes if min(b[0] - region[0], b[1] - region[1]) >= 0]
            inside = [b for b in inside if min(region[2] - b[2], region[3] - b[3]) >= 0]
            if 2 * len(inside) < len(boxes):
                return (
                    "Most taught parts lay outside the region; draw it larger, or look everywhere."
                )
        return sources.obstacle()

    def update(self, go_live: bool = False) -> Job:
        """Starts a fit, and then a comparison with the live model. A first model goes live."""
        if obstacle := self.obstacle(self.sources(), self._store.examples.of(Origin.TAUGHT)):
            raise Conflict(obstacle)
        return self._jobs.start("Collecting the photos", lambda: self._update(go_live))

    def renew(self, names: Mapping[int, str], doubtful: Sequence[Record] = ()) -> Job:
        """Starts making parts the new normal. A `doubtful` one that is left out is unknown."""
        strays = [normal.example(record, None) for record in doubtful if record.id not in names]
        live, parts = self._store.setups.current.needed(), normal.confirmed(self._store, names)
        if not (obstacle := self.obstacle(self.sources())):
            return self._jobs.start(
                "Collecting the photos", lambda: self._update(True, parts, strays)
            )

        def work() -> Job:
            self._store.versions.set_baseline(live, normal.baseline(self._store, live, parts))
            said = "The alarms now compare with those parts, but the model has not learnt them."
            return Job("done", f"{said} {obstacle}")

        return self._jobs.start("Measuring the parts", work)

    def compare(self, model: str) -> Job:
        """Starts a comparison of a version with the live model."""
        versions = self._store.versions
        versions.held(model)
        return self._jobs.start("Loading the model", lambda: self._offer(versions.load(model)))

    def upload(self, archive: Path) -> Job:
        """Adds the one export in a zip file, and starts its comparison."""
        with tempfile.TemporaryDirectory(dir=self._store.scratch) as unpacked:
            exports.unpack(archive, Path(unpacked))
            try:
                model = self._store.exports.add(Path(unpacked))
            except Sip17Error as error:
                raise Invalid(str(error).replace(unpacked, "export")) from error
        return self.compare(self._store.versions.add(model, "upload").model.id)

    def limits(self) -> dict[str, Limits]:
        """Returns the live model's limits, by the names of the classes that are sorted today."""
        setup = self._store.setups.current
        live = setup.needed()
        own = {live.class_ids[label]: each for label, each in live.model.manifest.limits.items()}
        return {head.name: own[head.id] for head in setup.classes.listed(own) if head.id in own}

    def set_limits(
        self, scale: float | None, limits: Mapping[str, Limits], seen: str | None
    ) -> None:
        """Puts a copy of the live model live, with this scale and these limits by today's names."""
        store, setup = self._store, self._store.setups.current
        live, stated, own = (
            setup.needed(),
            self.limits(),
            dict(setup.needed().model.manifest.limits),
        )
        for name in {*stated, *limits}:  # A merged or a retired class keeps its own until then.
            if (new := limits.get(name, Limits())) != stated.get(name, Limits()):
                members = setup.classes.members(setup.classes.sorted_as(name).id)
                own |= {label: new for label, each in live.class_ids.items() if each in members}
        own = {label: each for label, each in own.items() if each != Limits()}
        with tempfile.TemporaryDirectory(dir=store.scratch) as folder:
            calibrate.with_limits(live.model.classifier.folder, Path(folder), scale, own)
            copy = store.versions.add(
                store.exports.add(Path(folder)), "limits", live.class_ids, live
            )
        store.versions.activate(copy, seen or live.model.id)

    def _update(
        self, go_live: bool, confirmed: Sequence[Example] = (), strays: Sequence[Example] = ()
    ) -> Job:
        store, sources = self._store, self.sources()
        old, training, given = (
            sources.setup.live,
            self.training_set(sources, confirmed),
            sources.given,
        )
        work, log = store.scratch / "update", store.folder / "update" / "fit.log"
        asked = PLAIN_FIT.with_photos(str(work / "examples"))
        if given and given.request and given.is_here:
            asked = given.request.with_examples(str(work / "examples"))
        try:
            training.write(work / "examples")
            request.FORMAT.write_json(work / "request.json", asked)
            log.parent.mkdir(exist_ok=True)
            self._jobs.fit(work / "request.json", work / "fit", log)
            model = store.exports.add(work / "fit")
        finally:
            shutil.rmtree(work, ignore_errors=True)
        parts = {one.id: one.class_id or 0 for one in confirmed}
        new = store.versions.add(
            model, "normal" if parts else "update", training.class_ids, old, parts
        )
        if confirmed:
            store.versions.set_baseline(new, normal.baseline(store, new, confirmed))
        remarks = self._left_out(sources, training, new)
        # Unless a person has put another version live meanwhile.
        is_unchanged = store.setups.current.live_id == sources.setup.live_id
        return self._offer(new, (go_live or not old) and is_unchanged, remarks, strays)

    def _left_out(self, sources: Sources, training: TrainingSet, new: Version) -> list[str]:
        remarks, classes, trained = [], sources.setup.classes, sources.trained()
        warnings = new.model.manifest.policy.warnings
        files = [name for w in warnings if w.code == Concern.UNREADABLE for name in w.names]
        if ids := sorted(training.decisions[name] for name in files if name in training.decisions):
            remarks.append(f"The images of the decisions {some(ids)} are damaged, and left out.")
        few = {*classes.listed({*sources.taught, *sources.labelled})} - {*classes.listed(trained)}
        if names := sorted(each.name for each in few):
            remarks.append(f"With fewer than {LEAST} pictures, {some(names)} is left out.")
        return remarks

    def _offer(
        self,
        new: Version,
        go_live: bool = False,
        more: Sequence[str] = (),
        strays: Sequence[Example] = (),
    ) -> Job:
        """Compares a version with the live one, and puts it live if that was asked and is safe."""
        versions, sources = self._store.versions, self.sources()
        old = sources.setup.live
        if old and old.number == new.number:
            return Job("done", " ".join(["That is the live model. Nothing has changed.", *more]))
        caution, lost = None, None
        if old:
            comparison = compare.both(sources, self._store.examples, new, strays, self._jobs.say)
            versions.set_comparison(new.model.id, comparison)
            caution, lost = comparison.caution, compare.dropped(sources, new)
        is_live = go_live and not caution
        if is_live:
            versions.activate(new, sources.setup.live_id)
        state = "live" if is_live else "ready. It is not live until you say so"
        message = " ".join(
            filter(None, [f"Version {new.number} is {state}.", caution, lost, *more])
        )
        return Job("done", message, new.model.id, is_live, go_live and not is_live)
