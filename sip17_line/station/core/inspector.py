"""From a picture to its record. The input's thread judges it, and the line's gives it its place."""

import contextlib
import dataclasses
import hashlib
import io
import logging
import random
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import TypeVar

import numpy as np
from PIL import Image

from sip17_core.errors import one_line
from sip17_line.capture.frames import Frame
from sip17_line.exports.classifier import Part
from sip17_line.reasons import Code, Reason
from sip17_line.station.core.errors import Invalid
from sip17_line.station.core.line import Line, Receipt
from sip17_line.station.core.model import Version
from sip17_line.station.core.recording import Judged
from sip17_line.station.core.records import Arrival, Record
from sip17_tfds.errors import DataError
from sip17_tfds.images import read_picture

T = TypeVar("T")
Onlooker = Callable[[Arrival, Image.Image, Judged | None], None]

_STORE_SECONDS = 5.0  # An answer waits no longer for a disk that has stalled.
_SAMPLE_SIDE = 64

_log = logging.getLogger(__name__)


class Inspector:
    """Any thread may call it.

    Args:
        line: Gets what is judged.
        earlier: Returns the stored record of a part id and a digest, if there is one.

    Attributes:
        onlookers: Each is shown every picture that is sent, and must not wait.
    """

    def __init__(self, line: Line, earlier: Callable[[str, bytes], Record | None]) -> None:
        self._line, self._earlier = line, earlier
        self.audit_share = line.settings.audit_share
        self.onlookers: list[Onlooker] = []

    def decide(self, arrival: Arrival) -> Record:
        """Returns the record that `submit` makes, which is in the store if the disk allows."""
        receipt, afterwards = self.submit(arrival)
        afterwards()
        return self.stored(arrival, receipt)

    def submit(self, arrival: Arrival) -> tuple[Future[Receipt], Callable[[], None]]:
        """Judges a file and hands it to the line. The work that it returns can follow the answer.

        The same file under the same `part_id` gets its first record again. Without a model the
        record is an `error`.

        Raises:
            Invalid: The bytes are not an image that the model can take. An input that gives up on
                them says so to the line, so that the frame is counted.
        """
        if arrival.part_id:
            digest = hashlib.sha256(arrival.data).digest()[:16]
            arrival = dataclasses.replace(arrival, digest=digest)
        if earlier := self._repeated(arrival):
            return _done(Receipt(earlier, _done(earlier))), lambda: None
        version, judged = self._line.setup.live, None
        try:
            if version:
                picture = version.model.read(arrival.data)
                judged = self.judged(version, picture.size, version.model.classifier.parts(picture))
            else:
                picture = read_picture(io.BytesIO(arrival.data))
        except DataError as error:
            raise Invalid(f"The image is refused: {error}.") from error
        except MemoryError as error:
            raise Invalid("The image is too large for the memory left; scale it down.") from error
        except Exception as error:
            return self._line.record(arrival, unforeseen(error)), lambda: None
        receipt = self._line.record(arrival, judged or Reason(Code.NO_MODEL))
        for onlooker in self.onlookers:
            onlooker(arrival, picture, judged)

        def afterwards() -> None:
            sample = picture.resize((_SAMPLE_SIDE,) * 2, Image.Resampling.NEAREST)
            self._line.see(Frame(np.asarray(sample), time.monotonic()))
            if judged:
                self.watch(judged, picture)

        return receipt, afterwards

    def fail(self, arrival: Arrival, why: Reason) -> Record:
        """Returns the record of a picture that cannot be judged."""
        return self._repeated(arrival) or self.stored(arrival, self._line.record(arrival, why))

    def judged(self, version: Version, size: tuple[int, int], parts: Sequence[Part]) -> Judged:
        """Returns some of a picture's parts, of which the audit has drawn its share."""
        drawn = [not part.flaw and random.random() < self.audit_share for part in parts]
        return Judged(version, size, parts, drawn)

    def watch(self, judged: Judged, picture: Image.Image) -> None:
        """Measures the parts for the drift alarms."""
        model, is_watched = judged.version.model, "brightness" in judged.version.baseline
        measures = [model.measure(picture, part) if is_watched else () for part in judged.parts]
        self._line.watch(judged, measures)

    def stored(self, arrival: Arrival, receipt: Future[Receipt]) -> Record:
        """Returns a record once the store has it, or without an id if that takes too long."""
        record, stored = receipt.result()
        with contextlib.suppress(TimeoutError):
            return stored.result(self.patience(arrival))
        return record.stored(has_id=False)

    def patience(self, arrival: Arrival) -> float:
        """Returns how long an answer may wait for the store: not past a deadline still ahead."""
        left = self._line.deadline(arrival.since) - time.monotonic()
        return min(left, _STORE_SECONDS) if left > 0 else _STORE_SECONDS

    def _repeated(self, arrival: Arrival) -> Record | None:
        part_id, digest = arrival.part_id, arrival.digest
        return self._earlier(part_id, digest) if part_id and digest else None


def _done(value: T) -> Future[T]:
    (future := Future[T]()).set_result(value)
    return future


def unforeseen(error: Exception) -> Reason:
    """Returns the reason for a part on which judging failed. The others go on."""
    if not isinstance(error, DataError):
        _log.error("A part could not be judged.", exc_info=error)
    return Reason(Code.FAILED, {"detail": one_line(error)})
