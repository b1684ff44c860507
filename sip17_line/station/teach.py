"""Teaching: while a person has named a part, each one that the station sees is a picture of it."""

import collections
import contextlib
import dataclasses
import functools
import io
import itertools
import logging
import math
import threading
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from PIL import Image

from sip17_line.capture import cameras
from sip17_line.exports import video
from sip17_line.exports.classifier import Part
from sip17_line.reasons import Code
from sip17_line.station import handout, inputs, log, teach_cad
from sip17_line.station.model import Model
from sip17_line.station.refusal import Refusal
from sip17_line.station.station import Station
from sip17_line.station.teach_store import BACKGROUND, FOLDER, Picture, Store, View
from sip17_line.vision import drawing, following
from sip17_line.vision.detections import Box, Detection, overlap
from sip17_line.vision.finder import Finder
from sip17_line.vision.lookout import Lookout
from sip17_tfds.errors import DataError

LEAST, WANTED = 3, 12  # Pictures of a part: to be fitted at all, and to begin well.
# A lesson that was forgotten would give its name to every later part.
MOST_IN_A_LESSON, LESSON_SECONDS = 60, 600.0

_WATCHED_SECONDS = 5.0
_IDLE_SECONDS = 0.09  # Between frames outside a lesson, which leaves the cores to a fit.
_EMPTY_SHOTS, _EMPTY_SECONDS = 8, 0.5
_LEAST_FRAME, _LEAST_REGION = 320, 32  # Pixels.
_LIVE_SIDE = 800
_MOST_RECENT, _MOST_UNNAMED_BYTES = 300, 2**25

_log = logging.getLogger(__name__)


@dataclasses.dataclass
class Lesson:
    """The part that is being shown.

    Attributes:
        name: Its class.
        among_others: Whether to leave out what the live model accepts as another class.
        taken: The pictures so far.
        left_out: The other parts so far, by what the model took them for.
    """

    name: str
    among_others: bool
    taken: int = 0
    left_out: collections.Counter[str] = dataclasses.field(default_factory=collections.Counter)
    heard: float = dataclasses.field(default_factory=time.monotonic)


class Teacher:
    """Gets the camera's frames and the pictures that are sent. Any thread may call it.

    Attributes:
        store: What was taught.
        has_camera: Whether a camera calls `see`.
        resets: How often a person has said that the belt is empty.
        notice: Why the last lesson ended by itself, or why frames cannot be used.
    """

    def __init__(self, station: Station) -> None:
        self._station, self.store = station, Store(Path(station.settings.state_dir))
        self.has_camera, self.resets = False, 0
        self.notice: str | None = None
        self._lesson: Lesson | None = None
        self._lock, self._watched = threading.RLock(), -_WATCHED_SECONDS
        self._lookout, self._looked = Lookout(), -math.inf
        self._distrusted: str | None = None  # A model whose belt a person has replaced.
        self._shown: tuple[Image.Image, Sequence[Detection]] | None = None
        self._untaught: collections.deque[Box] = collections.deque(maxlen=200)
        self._empty: collections.deque[cameras.Frame] = collections.deque(maxlen=_EMPTY_SHOTS)
        self._unnamed = collections.deque[tuple[bytes, Box | None]](maxlen=_MOST_RECENT)
        station.onlookers.append(self._look_on)

    @property
    def lesson(self) -> Lesson | None:
        """The one that is under way."""
        if (lesson := self._lesson) and time.monotonic() - lesson.heard > LESSON_SECONDS:
            self._end(f"No {lesson.name} came for {LESSON_SECONDS / 60:g} minutes.")
        return self._lesson

    @property
    def region(self) -> Sequence[int]:
        """Where to look: as a person has dragged it, or else as the live model does."""
        model = self._station.versions.current
        finder = model.classifier.finder if model else None
        return self.store.view.region or (finder.roi.tolist() if finder else ())

    @property
    def size(self) -> tuple[int, int] | None:
        """The width and height of the newest picture."""
        return shown[0].size if (shown := self._shown) else None

    @property
    def are_frames(self) -> bool:
        """Whether a fit on the taught pictures alone has to find the parts in them."""
        view, pictures = self.store.view, self.store.pictures.values()
        if self.has_camera and not self._station.versions.current:
            return True
        if any(picture.box for picture in pictures):
            return True
        if view.whole_frames is not None:
            return view.whole_frames
        sizes = {_size(picture.path) for picture in pictures} or {self.size or (0, 0)}
        return len(sizes) == 1 and max(sizes.pop()) >= _LEAST_FRAME

    def by_class(self) -> dict[str, list[Picture]]:
        """Returns the pictures under today's names, but none of a retired class."""
        classes, found = self._station.classes, collections.defaultdict(list)
        for picture in self.store.pictures.values():
            found[classes.current(picture.label)].append(picture)
        return {name: own for name, own in found.items() if name not in classes.retired}

    def pictures(self) -> list[tuple[str, Path]]:
        """Returns each picture's class and file, of the classes that a fit can use."""
        known = [*self._station.classes.listed(self._station.versions.class_names), *self.meshes()]
        usable = {n: own for n, own in self.by_class().items() if len(own) >= LEAST or n in known}
        return [(name, picture.path) for name, own in usable.items() for picture in own]

    def meshes(self) -> dict[str, Path]:
        """Returns the CAD files under today's names, but none of a retired class."""
        classes = self._station.classes
        named = {classes.current(name): path for name, path in self.store.meshes().items()}
        return {name: path for name, path in named.items() if name not in classes.retired}

    def add_mesh(self, typed: str, upload: Path) -> None:
        """Takes a CAD file in place of any other of that class."""
        name = self._meant(typed)
        try:
            teach_cad.check(upload)
        except DataError as error:
            raise Refusal(422, str(error)) from error
        self.drop_mesh(name)
        self.store.add_mesh(name, upload)

    def drop_mesh(self, name: str) -> None:
        """Deletes a class's CAD file, if it has one."""
        if path := self.meshes().get(name):
            path.unlink(missing_ok=True)

    def recent(self) -> Iterator[tuple[str, bytes]]:
        """Yields a file name and the contents for the newest parts, whatever they are."""
        station, model = self._station, self._station.versions.current
        records = station.log.find(log.Filter(parts=True), _MOST_RECENT) if model else []
        logged = ((station.log.image(one["id"]), one["box"]) for one in records if one["label"])
        for number, (data, box) in enumerate(itertools.chain(logged, self._unnamed.copy())):
            if data:
                at = f"@{','.join(map(str, box))}" if box else ""
                yield f"{number}{at}.{handout.extension(data)}", data

    def flags(self, folder: Path | None = None) -> list[str]:
        """Returns what `sip17 fit` must be told of the pictures, here or in a copy's folder."""
        region = self.store.view.region
        flags = [f"--roi={','.join(map(str, region))}"] if region else []
        if self.are_frames:
            background = f"--background={(folder or self.store.folder) / BACKGROUND}"
            flags.append(background if self.store.background() else "--frames")
        return flags

    def start(self, typed: str, among_others: bool) -> None:
        """Begins a lesson in place of any other."""
        name = self._meant(typed)
        with self._lock:
            self.stop()
            self._lesson, self.notice = Lesson(name, among_others), None

    def stop(self) -> None:
        """Ends the lesson, if there is one."""
        with self._lock:
            lesson, self._lesson = self._lesson, None
            if lesson and lesson.taken and len(self._empty) >= LEAST:
                self.store.set_background([frame.jpeg for frame in self._empty])

    def set_view(self, view: View) -> None:
        """Stores the region and the kind of the pictures."""
        if view.region:
            left, top, right, bottom = view.region
            width, height = self.size or (right, bottom)
            is_inside = min(left, top, width - right, height - bottom) >= 0
            if not is_inside or min(right - left, bottom - top) < _LEAST_REGION:
                raise Refusal(
                    422, f"Drag a region of {_LEAST_REGION} pixels or more inside the picture."
                )
        with self._lock:
            self.store.set_view(view)
            self._empty.clear()

    def belt_is_empty(self) -> None:
        """Learns the belt anew from the next frames."""
        with self._lock:
            self._lookout.forget_belt()
            self._empty.clear()
            self.store.set_background([])
            self.resets, self._distrusted = self.resets + 1, self._station.versions.live_id

    def live_picture(self) -> bytes:
        """Returns a JPEG of the newest picture with its boxes, and keeps them coming."""
        self._watched = time.monotonic()
        if not self._shown:
            raise Refusal(404, "No picture has come yet.")
        (picture, found), file = self._shown, io.BytesIO()
        flaws = [None if part.flaw == Code.TOUCHING else part.flaw for part in found]
        boxes, flawed = [part.box for part in found], list(map(bool, flaws))
        drawing.draw(picture, boxes, flaws, flawed, _LIVE_SIDE).save(file, "JPEG", quality=80)
        return file.getvalue()

    def files(self) -> Iterator[tuple[str, bytes]]:
        """Yields the path and the contents of each file of a folder that `sip17 fit` reads."""
        # Without --keep, a part that is called Mask or Unknown would be taken for no class.
        keep = [name for name in map(handout.folder_name, self.by_class()) if "," not in name]
        flags = [*self.flags(Path(FOLDER)), f"--keep={','.join(keep)}"]
        flags += [f"--cad={FOLDER}/{teach_cad.FOLDER}"] if self.meshes() else []
        yield "taught.flags", "\n".join([*flags, ""]).replace("\\", "/").encode()
        named = {f"{BACKGROUND}/{path.name}": path for path in self.store.background()}
        for name, own in self.by_class().items():
            named |= {f"train/{handout.folder_name(name)}/{p.path.name}": p.path for p in own}
        for name, path in self.meshes().items():
            named[f"{teach_cad.FOLDER}/{handout.folder_name(name)}{path.suffix}"] = path
        for name, path in named.items():
            with contextlib.suppress(FileNotFoundError):  # It has just been dropped.
                yield f"{FOLDER}/{name}", path.read_bytes()

    def see(self, frame: cameras.Frame) -> None:
        """Takes the camera's next frame. Beside a live model it works only while it is wanted."""
        model, lesson = self._station.versions.current, self.lesson
        if model and not lesson and time.monotonic() - self._watched > _WATCHED_SECONDS:
            if self._shown:
                with self._lock:
                    self._lookout.forget_parts()
                    self._untaught.clear()
                    self._empty.clear()
                    self._shown = None
            return
        if not lesson and 0 < frame.time - self._looked < _IDLE_SECONDS:
            return
        with self._lock:
            self._looked = frame.time
            try:
                self._follow(frame, model)
            except Exception as error:  # The line must go on.
                notice = f"The camera's frames cannot be used: {error}."
                if notice != self.notice and not isinstance(error, DataError):
                    _log.exception("A frame could not be taught.")
                self._shown, self.notice = (frame.picture, ()), notice

    def _meant(self, typed: str) -> str:
        known = [*self._station.class_names(), *self.by_class(), *self.meshes()]
        return self._station.classes.meant(typed, known)

    def _keep_unnamed(self, data: bytes, box: Box | None) -> None:
        """Without a model the log keeps no pictures, and a fit from CAD files wants some."""
        self._unnamed.append((data, box))
        while sum(len(kept) for kept, _ in self._unnamed) > _MOST_UNNAMED_BYTES:
            self._unnamed.popleft()

    def _follow(self, frame: cameras.Frame, model: Model | None) -> None:
        lookout = self._lookout
        due = [sights[0] for sights in lookout.see(frame, self._finder(frame, model), self.region)]
        self._shown = frame.picture, lookout.found
        if not (
            lookout.found or (self._empty and frame.time - self._empty[-1].time < _EMPTY_SECONDS)
        ):
            self._empty.append(frame)
        if not self._lesson:
            self._untaught.extend(sight.found.box for sight in due)
            for sight in due:
                if not (model or sight.found.flaw):
                    self._keep_unnamed(sight.frame.jpeg, sight.found.box)
            return
        # A handful may have been laid before it was named.
        lying = [p for p in lookout.found if any(overlap(p.box, b) > 0.9 for b in self._untaught)]
        self._untaught.clear()
        for sight in (*due, *(following.Observation(frame, part) for part in lying)):
            if self._lesson and not sight.found.flaw:
                part = _judged(model, sight) if model and self._lesson.among_others else None
                self._take(*self._as_shown(sight, model), part)

    def _finder(self, frame: cameras.Frame, model: Model | None) -> Finder | None:
        """Returns the live model's finder if it suits this view, open to any shape."""
        finder = model.classifier.finder if model and model.id != self._distrusted else None
        if not (finder and finder.belt) or finder.roi.tolist() != list(self.region):
            return None
        return (
            _for_new_parts(finder) if finder.size.tolist() in ([], [*frame.picture.size]) else None
        )

    def _as_shown(
        self, sight: following.Observation, model: Model | None
    ) -> tuple[bytes, Box | None]:
        """Returns a part's file and box in the form in which the model gets its pictures."""
        if not model or (model.classifier.finder and model.classifier.finder.finds_parts):
            return sight.frame.jpeg, sight.found.box
        is_whole = model.classifier.finder or self._station.settings.triggered
        return (sight.frame if is_whole else sight.cut_out()).jpeg, None

    def _look_on(self, sight: inputs.Sight) -> None:
        """Takes a picture that was sent, or dropped in the watched folder."""
        found = [part.found for part in sight.parts if part.found]
        if not self.has_camera:
            self._shown = sight.picture, found
        model = self._station.versions.current
        if not self.lesson:
            if not model:
                with self._lock:
                    self._keep_unnamed(sight.frame.data, None)
            return
        has_boxes = model and model.classifier.finder and model.classifier.finder.finds_parts
        with self._lock:
            if not model:
                self._take(sight.frame.data, None, None)
            for part in sight.parts:
                if part.flaw in (None, Code.TOUCHING):  # A new shape looks like parts that touch.
                    self._take(sight.frame.data, part.decision.box if has_boxes else None, part)

    def _take(self, data: bytes, box: Box | None, part: Part | None) -> None:
        if not (lesson := self._lesson):
            return
        said = self._station.classes.named(part).decision if part else None
        if lesson.among_others and said and said.decision == "accept" and said.label != lesson.name:
            lesson.left_out[said.label or ""] += 1
            return
        try:
            self.store.add(lesson.name, data, box)
        except OSError as error:
            self._end(f"A picture could not be kept ({error.strerror}); free some space.")
            return
        lesson.taken, lesson.heard = lesson.taken + 1, time.monotonic()
        if lesson.taken >= MOST_IN_A_LESSON:
            self._end(f"{MOST_IN_A_LESSON} pictures of {lesson.name} are enough for now.")

    def _end(self, why: str) -> None:
        self.notice = f"{why} Teaching has stopped."
        with contextlib.suppress(OSError):
            self.stop()


def _judged(model: Model, sight: following.Observation) -> Part | None:
    """Returns what the line makes of a part, unless its own finder sees no such part there."""
    finder, box = model.classifier.finder, sight.found.box
    if not (finder and finder.finds_parts):
        return video.judge(model.classifier, sight)
    with contextlib.suppress(DataError):  # The model is another camera's.
        for found in _found_by(finder, sight.frame):
            if overlap(found.box, box) > 0.5:
                return model.classifier.judge(sight.frame.picture, found)
    return None


@functools.lru_cache(maxsize=1)
def _found_by(finder: Finder, frame: cameras.Frame) -> list[Detection]:
    return finder.find(frame.picture)


@functools.lru_cache(maxsize=1)
def _for_new_parts(finder: Finder) -> Finder:
    """Returns a finder that neither splits a shape that it does not know, nor takes it for dust."""
    tracer = dataclasses.replace(finder.tracer, least_area=finder.tracer.least_area / 3)
    return dataclasses.replace(finder, shapes=finder.shapes[:0], tracer=tracer)


@functools.lru_cache(maxsize=4096)
def _size(path: Path) -> tuple[int, int]:
    with contextlib.suppress(OSError), Image.open(path) as picture:
        return picture.size
    return 0, 0
