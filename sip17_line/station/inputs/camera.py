"""The camera as the station's input: a record for each part that passes, or for each trigger."""

import collections
import dataclasses
import math
import threading
import time
from collections.abc import Callable, Sequence

from PIL import Image

from sip17_line.capture.cameras import Camera
from sip17_line.capture.frames import Frame
from sip17_line.exports import video
from sip17_line.exports.classifier import Part
from sip17_line.exports.drift import Alarm
from sip17_line.reasons import Code, Reason
from sip17_line.station.core import sight
from sip17_line.station.core.inspector import Inspector, unforeseen
from sip17_line.station.core.line import Line, Trigger
from sip17_line.station.core.model import Version
from sip17_line.station.core.recording import Judged
from sip17_line.station.core.records import Arrival
from sip17_line.station.inputs.continuity import Continuity
from sip17_line.vision.detections import region_of
from sip17_line.vision.finder import Finder
from sip17_line.vision.scanner import Scanner
from sip17_line.vision.tracking import Observation, TrackedPart
from sip17_tfds.errors import DataError

_Seen = tuple[Frame, list[Part]]

_BLIND_SECONDS = 2.0  # A hand over the belt is gone sooner.
_SKIP_SECONDS, _MOST_SKIPPED = 5.0, 0.1  # More than this share in this time raises an alarm.
_POLL_SECONDS = 0.1
_SIGHT_SECONDS = 2.5  # Its word that it can see holds this long, in case it gets stuck.
_TROUBLES = {
    Code.BLIND: (
        "The camera sees no belt",
        "The lamp is off, the view is blocked, or the camera has moved.",
    ),
    Code.UNEXPLAINED: (
        "What the camera sees is neither belt nor parts",
        "Look at the picture on Teach. If the scene has changed, put the boxes right and fit.",
    ),
    Code.TOUCHING: (
        "Parts keep coming in clumps that cannot be told apart",
        "Let the feeder space them out, or box a few of them on Teach and fit.",
    ),
}


class CameraInput:
    """One thread judges the frames that the camera's own thread reads.

    Args:
        line: Gets the records, the alarms, and whether the camera can see.
        inspector: Measures and audits what is judged.
        camera: Another worker runs it.
        viewer: Teach.
        had_run: Whether the last record from before this start was the camera's.
    """

    def __init__(
        self, line: Line, inspector: Inspector, camera: Camera, viewer: sight.Viewer, had_run: bool
    ) -> None:
        self._line, self._inspector, self._camera, self._viewer = line, inspector, camera, viewer
        self._scanner, self._resets = Scanner(), viewer.resets
        self._skips = collections.deque[tuple[float, int, int]]()  # Skipped and lost, at a frame.
        self._missed, self._clear_at, self._has_looked = (0, 0), time.monotonic(), False
        self._size: tuple[int, ...] | None = None
        self._refusal: str | None = None  # Why the last frame could not be judged.
        self._continuity = Continuity(had_run)
        line.set_sight("camera", 0)

    def run(self, stop: threading.Event) -> None:
        """Judges frames until `stop` is set. However it ends, each trigger has its answer."""
        try:
            while not stop.is_set():
                self._step()
        finally:
            self._line.set_sight("camera", 0)
            self._fail_triggers("the station has stopped looking")

    def _step(self) -> None:
        line, camera = self._line, self._camera
        has_ended = camera.has_ended  # First, so that no frame is still to come.
        due = line.deadline(line.triggers[0].arrival.since) if line.triggers else math.inf
        if frame := camera.take(min(max(due - time.monotonic(), 0), _POLL_SECONDS)):
            self._take(frame)
        elif has_ended:
            self._decide(self._scanner.finish(), time.monotonic())
        if not frame and (why := "the video is over" if has_ended else camera.fault):
            self._fail_triggers(f"{camera.name}: {why}")
        while line.triggers and time.monotonic() > line.deadline(line.triggers[0].arrival.since):
            self._fail(line.triggers.popleft(), f"{camera.name} sent none in time")
        alarms = self._alarms()
        line.set_sight("camera", _SIGHT_SECONDS * (self._has_looked and not (alarms or has_ended)))
        if self._has_looked or alarms:  # Until then, those from before a restart stand.
            line.set_alarms("camera", [*alarms, *self._skipping()])

    def _take(self, frame: Frame) -> None:
        line, tracks = self._line, None
        before, self._missed = self._missed, (self._camera.skipped, self._camera.lost)
        skipped, lost = self._missed[0] - before[0], self._missed[1] - before[1]
        if any(alarm.name == "camera" for alarm in line.alarms.of("camera")):
            lost = 0  # The outage has had its own alarm.
        self._skips.append((time.monotonic(), skipped, lost))
        if skipped + lost:
            line.pass_over("skipped", skipped + lost)
        if self._resets != (resets := self._viewer.resets):
            self._resets, self._size = resets, None
            self._scanner.forget()
        try:
            self._check_size(frame)
            if line.settings.triggered:
                self._answer_triggers(frame)
            else:
                tracks = self._follow(frame)
            self._refusal = None
        except DataError as error:
            self._refusal = str(error)
            line.turn_away(f"The frame is refused: {error}")
            self._fail_triggers(f"the frames of {self._camera.name} are refused: {error}")
        self._has_looked = True
        self._viewer.see(frame, tracks, self._scanner.sample)

    def _check_size(self, frame: Frame) -> None:
        """A model's own finder knows its size. To any other model, parts would change theirs."""
        live, size = self._line.setup.live, frame.pixels.shape[1::-1]
        finder = live.model.classifier.finder if live else None
        if not self._size or not live or (finder and finder.size.size):
            self._size = size
        if size != self._size:
            now, before = ("{}x{}".format(*each) for each in (size, self._size))
            raise DataError(f"they have changed from {before} to {now}; set the camera back")

    def _finder(self, version: Version | None) -> Finder | None:
        own = version.model.classifier.finder if version else None
        return own if own and own.finds_parts else self._viewer.detector or own

    def _follow(self, frame: Frame) -> sight.Tracks:
        version, scanner = self._line.setup.live, self._scanner
        tracks = sight.track(scanner, frame, self._finder(version), self._viewer.region)
        is_blind = scanner.trouble == Code.BLIND
        since = frame.time if is_blind else self._continuity.see(frame.time, bool(tracks.found))
        self._decide(tracks.due, since)
        if not (version and tracks.due):
            self._line.pass_over(("followed" if tracks.found else "empty") if version else "unused")
        return tracks

    def _decide(self, due: Sequence[TrackedPart], moment: float) -> None:
        if not (version := self._line.setup.live):
            return
        for part in due:
            place = part.across, part.along
            arrival = Arrival(
                "camera",
                b"",
                moment,
                taken=part.time,
                place=place,
                is_out_of_step=self._continuity.doubts(),
            )

            def judge(own: TrackedPart = part) -> _Seen:
                view, judged = video.decide(version.model.classifier, own.views)
                return view.frame, [judged]

            arrival, judged, picture = self._judged(version, arrival, judge)
            self._line.record(arrival, judged)
            self._watch(judged, picture)

    def _answer_triggers(self, frame: Frame) -> None:
        line, version, region = self._line, self._line.setup.live, self._viewer.region
        latest, finder = frame.time - line.settings.trigger_delay_ms / 1000, self._finder(version)
        judged: Judged | Reason | None = None
        picture = None
        while line.triggers and line.triggers[0].arrival.since < latest:
            trigger = line.triggers.popleft()
            if not judged:
                shot, judged = Arrival("trigger", taken=frame.time), Reason(Code.NO_MODEL)
                if version:

                    def judge(own: Version = version) -> _Seen:
                        classifier = own.model.classifier
                        return frame, video.triggered(
                            classifier, self._scanner, frame, region, finder
                        )

                    shot, judged, picture = self._judged(version, shot, judge)
            own = {"since": trigger.arrival.since, "part_id": trigger.arrival.part_id}
            trigger.receipt.set_result(line.record(dataclasses.replace(shot, **own), judged))  # type: ignore[arg-type]
        self._watch(judged, picture)
        if not judged:
            line.pass_over("unused")
            if self._scanner.trouble:  # No trigger comes while Ready is down.
                self._scanner.look(frame, finder, region)
        used = self._scanner.note(frame, finder, region)
        # So that Ready falls before a trigger, where the frames are of another size.
        region_of(Image.new("1", frame.pixels.shape[1::-1], None), used.roi, used.size)

    def _judged(
        self, version: Version, arrival: Arrival, judge: Callable[[], _Seen]
    ) -> tuple[Arrival, Judged | Reason, Image.Image | None]:
        """Returns what the line is to record. A part on which judging fails holds up no other."""
        try:
            frame, parts = judge()
            size, found = frame.picture.size, parts[0].found if len(parts) == 1 else None
            if found and not version.model.classifier.finder:
                frame = Observation(frame, found).cut_out()  # Updates need what the model saw.
                unboxed = dataclasses.replace(parts[0].decision, box=None)
                parts = [dataclasses.replace(parts[0], decision=unboxed)]
            judged = self._inspector.judged(version, size, parts)
            return dataclasses.replace(arrival, data=frame.jpeg), judged, frame.picture
        except Exception as error:
            return arrival, unforeseen(error), None

    def _watch(self, judged: Judged | Reason | None, picture: Image.Image | None) -> None:
        if isinstance(judged, Judged) and picture:
            self._inspector.watch(judged, picture)

    def _fail_triggers(self, why: str) -> None:
        while self._line.triggers:
            self._fail(self._line.triggers.popleft(), why)

    def _fail(self, trigger: Trigger, why: str) -> None:
        reason = Reason(Code.NO_FRAME, {"detail": why})
        trigger.receipt.set_result(self._line.record(trigger.arrival, reason))

    def _alarms(self) -> list[Alarm]:
        """Returns those that take Ready down."""
        camera, now, trouble = self._camera, time.monotonic(), self._scanner.trouble
        if fault := camera.fault:
            cause = f"{fault[0].upper()}{fault[1:]}."
            cause += "" if camera.has_ended else " The station keeps trying."
            return [Alarm("camera", f"No frames come from {camera.name}", cause)]
        alarms = []
        if trouble != Code.BLIND:
            self._clear_at = now
        if self._refusal:
            cause = f"{self._refusal.rstrip('.')}."
            alarms.append(Alarm("view", "The camera's frames cannot be judged", cause))
        elif trouble and (trouble != Code.BLIND or now - self._clear_at > _BLIND_SECONDS):
            alarms.append(Alarm("view", *_TROUBLES[trouble]))
        if camera.is_frozen:
            cause = "The camera, its driver or its stream is stuck. Start the camera again."
            alarms.append(Alarm("frozen", "The camera keeps sending the very same picture", cause))
        return alarms

    def _skipping(self) -> list[Alarm]:
        while self._skips and time.monotonic() - self._skips[0][0] > _SKIP_SECONDS:
            self._skips.popleft()
        skipped, lost = (sum(each[column] for each in self._skips) for column in (1, 2))
        is_raised = any(alarm.name == "skipping" for alarm in self._line.alarms.of("camera"))
        missed = skipped + lost
        if missed <= (0 if is_raised else _MOST_SKIPPED * (missed + len(self._skips))):
            return []
        cause = (
            "This PC is too slow for them, and quick parts may pass unseen. Lower the camera's "
            "frame rate or size, or close other programs."
        )
        if lost > skipped:
            cause = "The camera or its link loses them, and quick parts may pass unseen."
        return [Alarm("skipping", "Some of the camera's frames are skipped", cause)]
