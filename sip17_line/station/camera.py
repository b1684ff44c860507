"""The camera as the station's input: a decision for each part that passes, or for each trigger."""

import collections
import dataclasses
import logging
import math
import threading
import time

import numpy as np
from PIL import Image

from sip17_line.capture import cameras
from sip17_line.exports import video
from sip17_line.exports.drift import Alarm
from sip17_line.station.activity import NO_MODEL
from sip17_line.station.inputs import Frame, Trigger
from sip17_line.station.log import Filter
from sip17_line.station.model import Model
from sip17_line.station.refusal import Refusal
from sip17_line.station.station import Station
from sip17_line.station.teach import Teacher
from sip17_line.vision.detections import region_of
from sip17_line.vision.following import Observation
from sip17_line.vision.lookout import Lookout
from sip17_tfds.errors import DataError

MOST_TRIGGERS = 32

_BLIND_SECONDS = 2.0  # A hand over the belt is gone sooner.
_SKIP_SECONDS, _MOST_SKIPPED = 5.0, 0.1  # More than this share in this time raises an alarm.
_FROZEN_FRAMES, _FROZEN_SECONDS = 20, 2.0
_REPEAT_SECONDS = 2.0  # A part that is in view at the start is decided within this time.
_POLL_SECONDS = 0.1

_log = logging.getLogger(__name__)


class CameraInput:
    """One thread judges the frames that the camera's own thread reads."""

    def __init__(self, station: Station, source: cameras.Source, teacher: Teacher) -> None:
        self._station, self._teacher, self._camera = station, teacher, cameras.Camera(source)
        self._lookout, self._resets = Lookout(), teacher.resets
        self._triggers: collections.deque[Trigger] = collections.deque()
        self._lock, self._is_over = threading.Lock(), False
        self._skips: collections.deque[tuple[float, int]] = collections.deque()
        self._skipped, self._clear_at = 0, time.monotonic()
        self._trouble: str | None = None  # Why the last frame could not be judged.
        self._has_looked, self._is_compressed = False, source.may_repeat or source.is_recording
        self._still, self._still_since, self._repeats = np.zeros(0), 0.0, 0
        # Until when a part may be one that was decided before the start. None until it is known.
        had_run = any(record["source"] == "camera" for record in station.log.find(Filter(), 1))
        self._doubt_until = None if had_run else -math.inf
        station.shutter, station.can_see, teacher.has_camera = self._queue, False, True

    def run(self, stop: threading.Event) -> None:
        """Judges frames until `stop` is set."""
        with self._camera as camera:
            while not stop.is_set():
                has_ended = camera.has_ended  # First, so that no frame is still to come.
                frame = camera.take(self._patience())
                if frame or has_ended:
                    self._guarded(frame)
                if not frame and (why := "the video is over" if has_ended else camera.fault):
                    self._fail_triggers(f"No frame came from {camera.name}: {why}")
                while self._triggers and self._station.is_late(self._triggers[0].time):
                    self._fail(f"No frame came from {camera.name} in time")
                alarms = self._alarms()
                is_clear = all(alarm.name == "skipping" for alarm in alarms)
                self._station.can_see = self._has_looked and is_clear and not has_ended
                self._station.alarms.set("camera", alarms)
            with self._lock:
                self._is_over = True
            self._fail_triggers("The station was stopped")

    def _patience(self) -> float:
        """Returns how long to wait for a frame, which is not past a trigger's deadline."""
        left = self._station.settings.deadline_ms / 1000 or math.inf
        if self._triggers:
            left -= time.monotonic() - self._triggers[0].time
        return min(max(left, 0), _POLL_SECONDS)

    def _queue(self, trigger: Trigger) -> None:
        with self._lock:
            if self._is_over or len(self._triggers) >= MOST_TRIGGERS:
                raise Refusal(503, "The camera cannot take another trigger now; send it again.")
            self._triggers.append(trigger)

    def _guarded(self, frame: cameras.Frame | None) -> None:
        """Attends to a frame, or to a recording's end. Whatever fails, the next one is tried."""
        model = self._station.versions.current
        try:
            if frame:
                self._attend(frame, model)
            elif model:
                self._hand_over(model, self._lookout.finish(), time.monotonic())
            self._trouble = None
        except Exception as error:
            if not (self._trouble or isinstance(error, DataError)):
                _log.exception("A frame could not be judged.")
            self._trouble = str(error) or type(error).__name__
            self._station.turn_away("refused", f"The frame is refused: {self._trouble}")
        if frame:
            self._has_looked = True
            self._teacher.see(frame)

    def _attend(self, frame: cameras.Frame, model: Model | None) -> None:
        station, skipped = self._station, self._camera.skipped - self._skipped
        self._skips.append((frame.time, skipped))
        if skipped:
            self._skipped += skipped
            station.pass_over("skipped", skipped)
        if not self._is_compressed:
            self._note_repeat(frame)
        if station.settings.triggered:
            self._answer_triggers(frame, model)
        elif not model:
            station.pass_over("unused")
        else:
            if self._resets != self._teacher.resets:
                self._resets = self._teacher.resets
                self._lookout.forget_belt()
            due = self._lookout.see(frame, model.classifier.finder, self._teacher.region)
            if self._doubt_until is None and not self._lookout.is_blind:
                self._doubt_until = frame.time + _REPEAT_SECONDS * bool(self._lookout.found)
            self._hand_over(model, due, frame.time)
            if not due:
                station.pass_over("followed" if self._lookout.found else "empty")

    def _note_repeat(self, frame: cameras.Frame) -> None:
        """A sensor's noise makes each picture differ, unless all of it is black or white."""
        sample = frame.pixels[::8, ::8]
        if np.array_equal(sample, self._still) and ((sample > 0) & (sample < 255)).any():
            self._repeats += 1
        else:
            self._still, self._still_since, self._repeats = sample, frame.time, 1

    def _hand_over(self, model: Model, due: list[list[Observation]], moment: float) -> None:
        for sights in due:
            sight, part = video.decide(model.classifier, sights)
            picture, data = sight.frame.picture, sight.frame.jpeg
            if not model.classifier.finder:  # Reviews and updates need what the model was shown.
                cut = sight.cut_out()
                picture, data = cut.picture, cut.jpeg
                part = dataclasses.replace(
                    part, decision=dataclasses.replace(part.decision, box=None)
                )
            seen = model.measured(picture, [part])
            may_repeat = moment < (self._doubt_until or -math.inf)
            taken = Frame("camera", data, moment, may_repeat=may_repeat)
            self._station.hand_over(taken, model, seen)

    def _answer_triggers(self, frame: cameras.Frame, model: Model | None) -> None:
        station, seen = self._station, None
        latest = frame.time - station.settings.trigger_delay_ms / 1000
        is_wanted = bool(self._triggers) and self._triggers[0].time < latest
        while self._triggers and self._triggers[0].time < latest:
            if not model:
                self._fail(NO_MODEL)
                continue
            try:
                seen = seen or model.see(frame.picture)
            except Exception as error:
                self._fail(f"The frame is refused: {error}")
                continue
            trigger = self._triggers.popleft()
            taken = Frame("trigger", frame.jpeg, trigger.time, trigger.part_id)
            try:
                trigger.result.set_result(station.hand_over(taken, model, seen))
            except Exception as error:
                trigger.result.set_exception(error)
                raise
        if model and (finder := model.classifier.finder):  # So that Ready falls before a trigger.
            region_of(Image.new("1", frame.pixels.shape[1::-1], None), finder.roi, finder.size)
        if not is_wanted:
            station.pass_over("unused")

    def _fail_triggers(self, reason: str) -> None:
        while self._triggers:
            self._fail(reason)

    def _fail(self, reason: str) -> None:
        trigger = self._triggers.popleft()
        frame = Frame("trigger", time=trigger.time, part_id=trigger.part_id)
        trigger.result.set_result(self._station.record_error(frame, reason))

    def _alarms(self) -> list[Alarm]:
        camera, now, alarms = self._camera, time.monotonic(), []
        if fault := camera.fault:
            cause = f"{fault[0].upper()}{fault[1:]}."
            cause += "" if camera.has_ended else " The station keeps trying."
            return [Alarm("camera", f"No frames come from {camera.name}", cause)]
        if not self._lookout.is_blind or camera.has_ended:
            self._clear_at = now
        if self._trouble:
            cause = f"{self._trouble.rstrip('.')}."
            alarms.append(Alarm("view", "The camera's frames cannot be judged", cause))
        elif now - self._clear_at > _BLIND_SECONDS:
            cause = "The lamp is off, the view is blocked, or the camera has moved."
            alarms.append(Alarm("view", "The camera sees no belt", cause))
        if self._repeats >= _FROZEN_FRAMES and now - self._still_since > _FROZEN_SECONDS:
            cause = "The camera or its driver is stuck. Plug it in again."
            alarms.append(Alarm("frozen", "The camera keeps sending the very same picture", cause))
        while self._skips and now - self._skips[0][0] > _SKIP_SECONDS:
            self._skips.popleft()
        skipped = sum(count for _, count in self._skips)
        is_raised = any(a.name == "skipping" for a in self._station.alarms.standing("camera"))
        if skipped > (0 if is_raised else _MOST_SKIPPED * (skipped + len(self._skips))):
            cause = (
                "This PC is too slow for them or the link loses them, and quick parts may pass "
                "unseen. Lower the camera's frame rate or size, or close other programs."
            )
            alarms.append(Alarm("skipping", "Some of the camera's frames are skipped", cause))
        return alarms
