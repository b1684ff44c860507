"""The picture on Teach: where to look, what is found there, and a person's corrections."""

import dataclasses
import math
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

from PIL import Image

from sip17_core.errors import Sip17Error
from sip17_line.capture.frames import Frame
from sip17_line.station.core import sight
from sip17_line.station.core.errors import Conflict, Invalid
from sip17_line.station.core.workers import Mailbox
from sip17_line.station.store import examples
from sip17_line.station.store.database import Transaction, remember
from sip17_line.station.store.examples import OF_THE_SCENE, Example, Origin
from sip17_line.station.store.store import Store
from sip17_line.vision import learning
from sip17_line.vision.detections import Box, Detection
from sip17_line.vision.finder import Finder
from sip17_line.vision.sampling import Sample
from sip17_line.vision.scanner import Scanner
from sip17_tfds.errors import DataError

MOST_MARKS = 60

_LEAST_REGION, _LEAST_MARK = 32, 4  # Pixels.
_WATCHED_SECONDS, _FROZEN_SECONDS = 5.0, 120.0


@dataclasses.dataclass(frozen=True)
class View:
    """What a person has said of the pictures.

    Attributes:
        region: Left, top, right and bottom in pixels, or None for all of it.
        whole_frames: Whether sent pictures show a belt or a tray, and not one part close up. With
            None, their sizes decide.
        inspect: Whether to look for damage. With None, that is done for a single class.
    """

    region: Box | None = None
    whole_frames: bool | None = None
    inspect: bool | None = None


class Shown(NamedTuple):
    """A picture, the parts in it, and a way to its file."""

    picture: Image.Image
    found: Sequence[Detection]
    data: Callable[[], bytes]


class Scene:
    """The teacher's thread calls its methods, and any may read its attributes.

    Attributes:
        learner: The mailbox of the thread that learns a detector from the marks.
        detector: The one that it has learnt, until a fit has brought its own.
        resets: How often a person has said that the belt is empty.
        newest: The last picture that came.
        frozen: The one that a person is marking, with `marks`.
        sample: The camera's.
        trouble: Why the frames or the marks cannot be used.
    """

    def __init__(self, store: Store, teacher: Mailbox, sent: Callable[[], list[bytes]]) -> None:
        """`sent` gives some of the newest pictures, where there is no camera."""
        self._store, self._teacher, self._sent, self.learner = (
            store,
            teacher,
            sent,
            Mailbox(),
        )
        self.view, self.resets = store.database.recall("view", View, View()), 0
        self.detector: Finder | None = None
        self.newest: Shown | None = None
        self.frozen: Shown | None = None
        self.marks: list[Example] = []
        self.sample: Sample | None = None
        self.trouble: str | None = None
        self._scanner: Scanner | None = None
        self._shown_at = -math.inf
        self._watched, self._model = -math.inf, store.setups.current.live_id
        self._distrusted: str | None = None  # A model whose scene a person has replaced.
        if not ((own := self._live_finder()) and own.finds_parts):
            self.learner.post(self._learn)

    @property
    def region(self) -> Sequence[int]:
        """Where to look: as a person has dragged it, or else as the live model does."""
        finder = self._live_finder()
        return self.view.region or (finder.roi.tolist() if finder else ())

    @property
    def is_watched(self) -> bool:
        """Whether someone is looking at the picture."""
        return time.monotonic() - self._watched < _WATCHED_SECONDS

    @property
    def wants_a_picture(self) -> bool:
        """Whether to `show` a sent one. While nobody looks, one now and then will do."""
        return self.is_watched or time.monotonic() - self._shown_at > 1

    def shown(self) -> Shown | None:
        """Returns the picture to show, and keeps pictures coming. Any thread may call it."""
        self._watched = time.monotonic()
        return self.frozen or self.newest

    def attend(self) -> None:
        """Does what time and a new model bring."""
        if time.monotonic() - self._watched > _FROZEN_SECONDS:
            self.freeze(False)
        if self._model != (live := self._store.setups.current.live_id):
            self._model, own = live, self._live_finder()
            self.detector = None if own and own.finds_parts else self.detector

    def follow(
        self, frame: Frame, line: sight.Tracks | None, is_wanted: bool
    ) -> sight.Tracks | None:
        """Returns the line's tracks, or its own while the line still goes by an earlier scene."""
        finder = self._finder(frame.picture.size)
        if not (line and line.given is finder):
            self._scanner, line = (self._scanner or Scanner()) if is_wanted else None, None
        try:
            if not line and self._scanner:
                line = sight.track(self._scanner, frame, finder, self.region)
        except DataError as error:
            self.trouble = f"The camera's frames cannot be used: {error}."
        self.newest = Shown(frame.picture, line.found if line else (), lambda: frame.jpeg)
        return line

    def show(self, picture: Image.Image, found: Sequence[Detection], data: bytes) -> None:
        """Takes a picture that was sent, with the parts that the live model found in it."""
        self.newest, self._shown_at = Shown(picture, found, lambda: data), time.monotonic()
        if self.is_watched:
            self.newest = self._searched(self.newest)

    def set_view(self, view: View) -> None:
        """Stores what a person has said of the pictures."""
        if view.region and view.region != self.view.region:
            self._check(view.region, _LEAST_REGION, "a region")
        self._store.database.write(lambda store: remember(store, "view", view))
        is_moved, self.view, self.trouble = view.region != self.view.region, view, None
        if is_moved:
            self.detector = None
            self.learner.post(self._learn)

    def freeze(self, is_frozen: bool) -> None:
        """Holds the newest picture still, for a person to mark, or lets it run again."""
        if is_frozen and not self.newest:
            raise Conflict("No picture has come yet.")
        if is_frozen != bool(self.frozen):
            self.frozen, self.marks = self.newest if is_frozen else None, []
            self._watched = time.monotonic() if is_frozen else self._watched

    def mark(self, box: Box, is_part: bool) -> None:
        """Says that a box in the frozen picture holds one part, or that what lies there is none."""
        if not (frozen := self.frozen):
            raise Conflict("Freeze the picture first.")
        if any(each.box == box for each in self.marks):  # It was sent twice.
            return
        if len(self._store.examples.of(Origin.MARK)) >= MOST_MARKS:
            raise Conflict(f"{MOST_MARKS} marks are the most; forget them, and start anew.")
        self._check(box, _LEAST_MARK, "a box")
        self.keep_sample()
        self._store.setups.edit(
            lambda draft: examples.add(
                draft.store,
                Origin.MARK,
                frozen.data(),
                [(None, box)],
                "class" if is_part else "not_ours",
            )
        )
        self.marks = [*self.marks, self._store.examples.of(Origin.MARK)[-1]]
        self.learner.post(self._learn)

    def unmark(self, ids: Sequence[int] | None) -> None:
        """Forgets some marks, or all."""
        own = [m.id for m in self._store.examples.of(Origin.MARK) if ids is None or m.id in ids]
        self._store.setups.edit(lambda draft: examples.drop(draft.store, own))
        self.marks = [mark for mark in self.marks if mark.id not in own]
        self.learner.post(self._learn)

    def belt_is_empty(self) -> None:
        """Forgets the scene, and learns it anew from the newest picture on."""
        newest = self.newest

        def work(store: Transaction) -> None:
            examples.clear(store, *OF_THE_SCENE)
            if newest and self.sample:
                examples.add(store, Origin.BACKGROUND, newest.data())

        self._store.database.write(work)
        self.freeze(False)
        self.detector = self._scanner = self.trouble = None
        self.resets, self._distrusted = self.resets + 1, self._store.setups.current.live_id

    def keep_sample(self) -> None:
        """Stores some frames of the scene as it is now, for the detector of every later fit."""
        frames = self.sample.jpegs() if self.sample else self._sent()

        def work(store: Transaction) -> None:
            examples.clear(store, Origin.SCENE)
            for data in frames:
                examples.add(store, Origin.SCENE, data)

        if frames:
            self._store.database.write(work)

    def _live_finder(self) -> Finder | None:
        live = self._store.setups.current.live
        return live.model.classifier.finder if live else None

    def _finder(self, size: tuple[int, int]) -> Finder | None:
        own = (
            None if self._store.setups.current.live_id == self._distrusted else self._live_finder()
        )
        for finder in filter(None, (self.detector, own)):
            if finder.roi.tolist() == list(self.region) and finder.size.tolist() in ([], [*size]):
                return finder
        return None

    def _check(self, box: Box, least: int, what: str) -> None:
        left, top, right, bottom = box
        shown = self.frozen or self.newest
        width, height = shown.picture.size if shown else (right, bottom)
        if (
            min(
                left,
                top,
                width - right,
                height - bottom,
                right - left - least,
                bottom - top - least,
            )
            < 0
        ):
            raise Invalid(f"Drag {what} of {least} pixels or more inside the picture.")

    def _searched(self, shown: Shown) -> Shown:
        finder = self._finder(shown.picture.size)
        return shown._replace(found=finder.find(shown.picture)) if finder else shown

    def _learn(self) -> None:
        """Runs in the learner's thread. Of several requests that wait, the last does the work."""
        stored, resets = self._store.examples, self.resets
        if len(self.learner) > 1:
            return
        # Each mark has its own copy of its frame.
        marks = [(stored.image(mark), mark) for mark in stored.of(Origin.MARK)]
        shots = [
            learning.Shot.of(
                data,
                parts=[m.box for own, m in marks if own == data and m.box and m.answer == "class"],
                false=[m.box for own, m in marks if own == data and m.box and m.answer != "class"],
            )
            for data in dict.fromkeys(data for data, _ in marks)
        ]
        for one in stored.of(Origin.SCENE, Origin.BACKGROUND) if marks else ():
            shots.append(learning.Shot.of(stored.image(one), is_empty=one.origin != Origin.SCENE))
        try:
            detector, trouble = learning.learn(shots, self.region) if marks else None, None
        except Sip17Error as error:
            detector, trouble = None, f"The marks cannot be used: {str(error).rstrip('.')}."
        self._teacher.call(self._adopt, detector, trouble, resets)

    def _adopt(self, detector: Finder | None, trouble: str | None, resets: int) -> None:
        if resets == self.resets:
            self.detector, self.trouble = detector, trouble
            self.frozen = self.frozen and self._searched(self.frozen)
