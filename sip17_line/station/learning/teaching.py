"""Teaching: while a person has named a part, each one that the station sees is a picture of it."""

import collections
import contextlib
import dataclasses
import functools
import io
import itertools
import time
from collections.abc import Iterator, Sequence
from concurrent import futures

from PIL import Image

from sip17_line.capture.frames import Frame
from sip17_line.exports.classifier import Part
from sip17_line.reasons import Code
from sip17_line.station.core import sight
from sip17_line.station.core.errors import Unsaved
from sip17_line.station.core.recording import Judged
from sip17_line.station.core.records import Arrival
from sip17_line.station.core.workers import Mailbox
from sip17_line.station.learning.scene import Scene
from sip17_line.station.learning.training_set import Look
from sip17_line.station.store import examples
from sip17_line.station.store.database import remember
from sip17_line.station.store.examples import Example, Origin
from sip17_line.station.store.log import Filter
from sip17_line.station.store.setups import Draft
from sip17_line.station.store.store import Store
from sip17_line.vision.detections import Box, overlap
from sip17_line.vision.finder import Finder
from sip17_line.vision.sampling import Sample
from sip17_line.vision.tracking import Observation
from sip17_tfds.errors import DataError

# A lesson that was forgotten would give its name to every later part.
MOST_IN_A_LESSON, LESSON_SECONDS = 60, 600.0

_LEAST_FRAME = 320  # Pixels.
_MOST_RECENT, _MOST_UNNAMED_BYTES, _SENT_FRAMES = 300, 2**25, 24
_MOST_WAITING = 16  # Pictures with a part, for the teacher's thread. Others make way sooner.


@dataclasses.dataclass(frozen=True)
class Lesson:
    """The part that is being shown.

    Attributes:
        class_id: Its class.
        among_others: Whether to leave out what the live model accepts as another class.
        taken: The pictures so far.
        like_belt: How many of them look like the belt itself.
        left_out: The other parts so far, by what the model took them for.
    """

    class_id: int
    among_others: bool
    taken: int = 0
    like_belt: int = 0
    left_out: dict[str, int] = dataclasses.field(default_factory=dict)


class Teacher:
    """The camera's `Viewer`. Only the thread of `mailbox` calls `start`, `stop` and the scene.

    Attributes:
        lesson: The one that is under way.
        notice: Why the last one ended by itself.
    """

    def __init__(self, store: Store, has_camera: bool) -> None:
        self._store, self.has_camera, self.mailbox = store, has_camera, Mailbox(self._attend)
        self.scene = Scene(store, self.mailbox, self._sent)
        self.lesson: Lesson | None = None
        self.notice: str | None = None
        self._heard, self._untaught = 0.0, collections.deque[tuple[int, Box]](maxlen=200)
        self._unnamed = collections.deque[tuple[bytes, Box | None]](maxlen=_MOST_RECENT)
        self._size = functools.lru_cache(100)(self._size_of)
        if name := store.setups.current.classes.name_of(store.database.recall("lesson", int, 0)):
            self.notice = (
                f"The station restarted while {name} was being shown. Its pictures so far are "
                "kept; show it again to add more."
            )
            store.journal.remember("lesson", None)

    @property
    def detector(self) -> Finder | None:
        """As in `Viewer`."""
        return self.scene.detector

    @property
    def resets(self) -> int:
        """As in `Viewer`."""
        return self.scene.resets

    @property
    def region(self) -> Sequence[int]:
        """As in `Viewer`."""
        return self.scene.region

    def see(self, frame: Frame, tracks: sight.Tracks | None, sample: Sample) -> None:
        """Takes the camera's next frame."""
        self.scene.sample = sample
        if len(self.mailbox) < (_MOST_WAITING if tracks and tracks.due else 3):
            self.mailbox.post(self._see, frame, tracks)

    def look_on(self, arrival: Arrival, picture: Image.Image, judged: Judged | None) -> None:
        """Takes a picture that was sent, or dropped in the watched folder."""
        if self.lesson or not judged:  # The sender waits, so that none of a lesson's is lost.
            if len(self.mailbox) < _MOST_WAITING:
                futures.wait([self.mailbox.post(self._look_on, arrival.data, picture, judged)], 1)
        elif not (self.has_camera or len(self.mailbox)) and self.scene.wants_a_picture:
            self.mailbox.post(self._look_on, arrival.data, picture, judged)

    def look(self, taught: Sequence[Example]) -> Look:
        """Returns what a fit must know of these pictures. Any thread may call it."""
        view, newest, live = self.scene.view, self.scene.newest, self._store.setups.current.live
        are_frames = view.whole_frames
        if (self.has_camera and not live) or any(picture.box for picture in taught):
            are_frames = True
        elif are_frames is None:
            sizes = {self._size(one) for one in (*taught[:20], *taught[-20:])}
            sizes = sizes or {newest.picture.size if newest else (0, 0)}
            are_frames = len(sizes) == 1 and max(sizes.pop()) >= _LEAST_FRAME
        return Look(view, are_frames, self._recent())

    def start(self, typed: str, among_others: bool) -> None:
        """Begins a lesson in place of any other."""

        def work(draft: Draft) -> int:
            remember(draft.store, "lesson", class_id := draft.classes.meant(typed))
            return class_id

        class_id, old = self._store.setups.edit(work), self.lesson
        same = old if old and old.class_id == class_id else Lesson(class_id, among_others)
        self.lesson = dataclasses.replace(same, among_others=among_others)
        self.notice, self._heard = None, time.monotonic()

    def stop(self) -> None:
        """Ends the lesson, if there is one."""
        lesson, self.lesson = self.lesson, None
        with contextlib.suppress(Unsaved):  # The fit has the pictures themselves.
            if lesson:
                self._store.database.write(lambda store: remember(store, "lesson", None))
            if lesson and lesson.taken and self.has_camera:
                self.scene.keep_sample()

    def _attend(self) -> None:
        self.scene.attend()
        if self.lesson and time.monotonic() - self._heard > LESSON_SECONDS:
            self._end(f"No {self._name(self.lesson)} came for {LESSON_SECONDS / 60:g} minutes.")

    def _see(self, frame: Frame, line: sight.Tracks | None) -> None:
        live = self._store.setups.current.live
        is_wanted = bool(self.lesson) or self.scene.is_watched or not live
        if not (tracks := self.scene.follow(frame, line, is_wanted)):
            return
        views = [part.views[0] for part in tracks.due]
        if not self.lesson:
            self._untaught.extend((part.number, part.views[0].found.box) for part in tracks.due)
            for view in () if live else (view for view in views if not view.found.flaw):
                self._keep_unnamed(view.frame.jpeg, view.found.box)
            return
        lain = dict(self._untaught)  # A handful may have been laid before it was named.
        self._untaught.clear()
        for number, found in zip(tracks.numbers, tracks.found, strict=False):
            if number in lain and overlap(found.box, lain[number]) > 0.8:
                views.append(Observation(frame, found))
        # To the live model's own detector, a new shape may look like parts that touch.
        is_models = live and tracks.used is live.model.classifier.finder
        whole = (None, Code.TOUCHING) if is_models else (None,)
        shots = [(*self._as_shown(view), view) for view in views if view.found.flaw in whole]
        for data, group in itertools.groupby(shots, lambda shot: shot[0]):  # A handful shares one.
            own = [*group]
            belt = sum(
                bool(tracks.used and tracks.used.looks_like_belt(v.frame.picture, v.found.box))
                for *_, v in own
            )
            self._take(data, [(box, self._judged(data, box)) for _, box, _ in own], belt)

    def _as_shown(self, view: Observation) -> tuple[bytes, Box | None]:
        """Returns a part's file and box in the form in which the live model gets its pictures."""
        live = self._store.setups.current.live
        finder = live.model.classifier.finder if live else None
        if not live or (finder and finder.finds_parts):
            return view.frame.jpeg, view.found.box
        return (view.frame if finder else view.cut_out()).jpeg, None

    def _judged(self, data: bytes, box: Box | None) -> Part | None:
        live = self._store.setups.current.live
        with contextlib.suppress(DataError):  # The model is another camera's.
            if live and self.lesson:
                return next(iter(live.model.parts_at(live.model.read(data), box)), None)
        return None

    def _look_on(self, data: bytes, picture: Image.Image, judged: Judged | None) -> None:
        parts = judged.parts if judged else ()
        if not self.has_camera:
            self.scene.show(picture, [part.found for part in parts if part.found], data)
        if not (judged or self.lesson):
            self._keep_unnamed(data, None)
        elif not judged:
            self._take(data, [(None, None)])
        elif self.lesson and judged.version is self._store.setups.current.live:
            finder = judged.version.model.classifier.finder
            whole = (part for part in parts if part.flaw in (None, Code.TOUCHING))
            has_boxes = finder and finder.finds_parts
            self._take(data, [(part.decision.box if has_boxes else None, part) for part in whole])

    def _take(
        self, data: bytes, parts: Sequence[tuple[Box | None, Part | None]], belt: int = 0
    ) -> None:
        if not (lesson := self.lesson):
            return
        setup, left_out = self._store.setups.current, collections.Counter(lesson.left_out)
        kept: list[tuple[int, Box | None]] = []
        for box, part in parts:
            live, own = setup.live, lesson.class_id
            said = setup.sorts_as(live, part) if part and live else None
            if lesson.among_others and said and said is not setup.classes.head(own):
                left_out[said.name] += 1
            elif lesson.taken + len(kept) < MOST_IN_A_LESSON:
                guess = live.class_ids.get(part.decision.label or "") if part and live else None
                kept.append((setup.classes.member(own, guess), box))
        try:
            if kept:
                self._store.database.write(
                    lambda store: examples.add(store, Origin.TAUGHT, data, kept)
                )
                self._heard = time.monotonic()
        except Unsaved as error:
            return self._end(str(error))
        taken, like_belt = lesson.taken + len(kept), lesson.like_belt + belt
        self.lesson = dataclasses.replace(
            lesson, taken=taken, like_belt=like_belt, left_out=left_out
        )
        if like_belt >= 3 and 2 * like_belt > taken:
            self._end(
                f"The pictures of {self._name(lesson)} look like the belt, and not like parts. "
                "Drop them, freeze the picture, and put its boxes right."
            )
        elif taken >= MOST_IN_A_LESSON:
            self._end(f"{MOST_IN_A_LESSON} pictures of {self._name(lesson)} are enough for now.")

    def _name(self, lesson: Lesson) -> str:
        return self._store.setups.current.classes.name(lesson.class_id)

    def _end(self, why: str) -> None:
        self.notice = f"{why} Teaching has stopped."
        self.stop()

    def _keep_unnamed(self, data: bytes, box: Box | None) -> None:
        """Without a model the log keeps no pictures, and a fit from CAD files wants some."""
        self._unnamed.append((data, box))
        while sum(len(kept) for kept, _ in self._unnamed) > _MOST_UNNAMED_BYTES:
            self._unnamed.popleft()

    def _recent(self) -> Iterator[tuple[bytes, Box | None]]:
        log = self._store.log
        for record in log.find(Filter(parts=True), _MOST_RECENT):
            if record.label and (data := log.image(record.id or 0)):
                yield data, record.box
        yield from reversed(self._unnamed.copy())

    def _sent(self) -> list[bytes]:
        return [*dict.fromkeys(data for data, _ in itertools.islice(self._recent(), _SENT_FRAMES))]

    def _size_of(self, example: Example) -> tuple[int, int]:
        file = io.BytesIO(self._store.examples.image(example))
        with contextlib.suppress(OSError), Image.open(file) as picture:
            return picture.size
        return 0, 0
