"""Times the detector, and plays films to a station.

    python tests/benchmarks/finder.py DATA SCRATCH [learning] [detecting] [large] [pace] [memory]

DATA is the shared data. SCRATCH keeps the fit and the films for the next run.
"""

import dataclasses
import io
import os
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

import cv2
import films
import httpx
import numpy as np

from sip17_line import Classifier, onnx_model
from sip17_line.capture import videos
from sip17_line.station import server
from sip17_line.station.core.settings import Settings
from sip17_line.vision.learning import Shot, learn
from sip17_line.vision.trunk import Trunk
from sip17_tfds.files import find_images
from sip17_tfds.images import read_picture

PARTS = 150


def sip17(*arguments, **environment):
    """Runs a command, and returns its CPU seconds, its seconds and its peak memory in MB."""
    command = [sys.executable, "-m", "sip17_launch.main", *map(str, arguments)]
    start = time.perf_counter()
    with subprocess.Popen(
        command, env=os.environ | environment, stdout=subprocess.DEVNULL
    ) as child:
        _, status, usage = os.wait4(child.pid, 0)
    if status:
        sys.exit(f"sip17 {arguments[0]} failed.")
    return usage.ru_utime + usage.ru_stime, time.perf_counter() - start, usage.ru_maxrss / 1024


def belt_detector(data):
    paths = [*find_images(data / "belt_frames/train")][::4]
    return learn([dataclasses.replace(Shot.of(p, p.parent.name), holds_parts=True) for p in paths])


def learning(data, scratch):
    Trunk.pretrained()  # A fit makes its 8-bit backbone too.
    start = time.process_time(), time.perf_counter()
    belt_detector(data)
    cpu, wall = time.process_time() - start[0], time.perf_counter() - start[1]
    with tempfile.TemporaryDirectory(dir=scratch) as new:
        fit = sip17("fit", data / "sorter_photos", f"--output_dir={new}/fit", TFDS_DATA_DIR=new)
    print(f"Learning a scene: {wall:.1f} s, or {wall / fit[1]:.2f} first fits (at most 0.33).")
    print(f"In CPU time: {cpu:.1f} s, or {cpu / fit[0]:.2f} first fits.")


def detecting(data, _):
    cv2.setNumThreads(1)
    detector = belt_detector(data)
    yolo = onnx_model.session((data / "peers/yolo11n_cls.onnx").read_bytes())
    inputs, times = {"x": np.zeros((1, 3, 224, 224), np.float32)}, []
    for frame in map(read_picture, find_images(data / "belt_frames/later")):
        marks = [time.thread_time()]
        detector.find(frame)
        marks.append(time.thread_time())
        yolo.run(None, inputs)
        times.append(np.diff([*marks, time.thread_time()]))
    ours, theirs = 1000 * np.median(times, axis=0)
    print(f"640x480: {ours:.1f} ms, or {ours / theirs:.2f} decisions of YOLO11n-cls (at most 3).")


def enlarged(path):
    """Returns a frame as a JPEG of 5 megapixels, with a sensor's noise."""
    pixels = cv2.resize(cv2.imread(str(path)), (2592, 1944), interpolation=cv2.INTER_CUBIC)
    noise = cv2.randn(np.empty(pixels.shape, np.int8), (0, 0, 0), (2, 2, 2))
    return cv2.imencode(".jpg", cv2.add(pixels, noise, dtype=cv2.CV_8U), [1, 90])[1].tobytes()


def large(data, scratch):
    """A 5-megapixel frame, beside its decoding, and a detection and a decision at 640x480."""
    cv2.setNumThreads(1)
    if not (scratch / "large/report.html").exists():
        for path in [*find_images(data / "belt_frames/train")][::3]:
            (folder := scratch / "large_frames" / path.parent.name).mkdir(
                parents=True, exist_ok=True
            )
            (folder / path.name).write_bytes(enlarged(path))
        sip17("fit", scratch / "large_frames", "--frames", f"--output_dir={scratch / 'large'}")
    classifier, inputs = Classifier.load(scratch / "large"), []
    detector = dataclasses.replace(classifier.finder, size=np.array([640, 480]))
    for path in [*find_images(data / "belt_frames/later")][::5]:
        frame, close_up = read_picture(path), io.BytesIO()
        if len(found := detector.find(frame)) == 1:
            detector.crop(frame, found[0]).save(close_up, "JPEG", quality=90)
            inputs.append((enlarged(path), frame, close_up.getvalue()))
    contenders = [
        lambda jpeg, frame, close_up: classifier.decide(io.BytesIO(jpeg)),
        lambda jpeg, frame, close_up: read_picture(io.BytesIO(jpeg)),
        lambda jpeg, frame, close_up: detector.find(frame),
        lambda jpeg, frame, close_up: classifier.judge(read_picture(io.BytesIO(close_up))),
    ]
    times = np.zeros((5, len(contenders)))
    for turn, column in np.ndindex(times.shape):
        start = time.thread_time()
        for own in inputs:
            contenders[column](*own)
        times[turn, column] = (time.thread_time() - start) / len(inputs)
    whole, decoding, detection, decision = 1000 * np.median(times, axis=0)
    print(
        f"5 megapixels: {whole:.1f} ms (at most {decoding + detection + 2 * decision:.1f}:", end=" "
    )
    print(
        f"{decoding:.1f} to decode, {detection:.1f} to detect and twice {decision:.1f} to decide)."
    )


def sorter_film(data, count, parts_a_second):
    pieces = [*map(films.from_photo, find_images(data / "sorter_photos/test"))]
    return films.Film(data, pieces, count, 2, stops=False, parts_a_second=parts_a_second)


def pace(data, scratch):
    fit = scratch / "sorter"
    if not (fit / "report.html").exists():
        frames = films.sorter_frames(data, scratch / "sorter_frames")
        sip17("fit", frames, "--frames", f"--output_dir={fit}")
    film = sorter_film(data, PARTS, 15)
    path = film.save(scratch / "pace.mp4")
    with tempfile.TemporaryDirectory(dir=scratch) as state:
        settings = Settings(model_dir=str(fit), state_dir=state, camera=str(path), port=0)
        with server.opened(settings) as running:
            (thread := threading.Thread(target=running.serve)).start()
            time.sleep(len(film.travel) / films.RATE + 5)
            with httpx.Client(base_url=running.url, trust_env=False) as client:
                rows = client.get("/v1/decisions", params={"limit": 500}).json()["decisions"]
                skipped = client.get("/v1/live").json()["camera"].get("skipped", 0)
            running.server.should_exit = True
            thread.join()
    print(f"15 parts a second: {len(rows)} results for {PARTS} parts;", end=" ")
    print(f"{skipped} of {len(film.travel)} frames were skipped.")


def memory(data, scratch):
    path = scratch / "4k/part/film.mp4"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        with videos.writer(path, films.RATE) as write:
            for pixels in sorter_film(data, 12, 5).frames():
                write(cv2.resize(pixels, (3840, 2160)))
    with tempfile.TemporaryDirectory(dir=scratch) as new:
        fit = sip17("fit", path.parents[1], "--frames", f"--output_dir={new}/fit")
        predict = sip17("predict", f"--model_dir={new}/fit", path)
    print(f"A 4K video: {fit[2]:.0f} MB to fit, and {predict[2]:.0f} to predict (at most 1,000).")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (learning, detecting, large, pace, memory)}
    if len(sys.argv) < 3 or set(sys.argv[3:]) - set(parts):
        sys.exit(__doc__)
    Path(sys.argv[2]).mkdir(exist_ok=True)
    for name in sys.argv[3:] or parts:
        parts[name](*(Path(argument).absolute() for argument in sys.argv[1:3]))
