"""Measures the way from a camera to a decision, on the films that `films.py` composes.

python tests/benchmarks/video.py DATA SCRATCH [once] [tuning] [pace] [teach] [memory] [hour]

DATA holds `belt_frames` and `sorter_photos`. SCRATCH keeps the fits and the films for the next run.
`tuning` is `once` on other parts and films, for whoever changes the follower. `memory` runs six
minutes of film, and `hour` sixty.
"""

import collections
import contextlib
import functools
import io
import itertools
import os
import queue
import subprocess
import sys
import tempfile
import threading
import time
import zipfile
from pathlib import Path
from unittest import mock

import films
import httpx
import numpy as np
import psutil

from sip17_line.capture import cameras
from sip17_line.exports import video
from sip17_line.station import server
from sip17_line.station.settings import Settings
from sip17_tfds.files import find_images

PARTS = 500


def filmed(data, scratch, name, is_tuning=False, count=PARTS, stops=True):
    classifier, pieces = getattr(films, name)(data, scratch, is_tuning)
    seed = 1 if is_tuning else 2
    film = films.Film(data, pieces, count, seed, stops)
    path = scratch / f"{name}_{seed}_{count}{'' if stops else '_steady'}.mp4"
    return classifier, film, film.save(path)


def on_single_frames(classifier, film, path):
    """Returns each part's decisions in the one frame that shows it nearest the middle."""
    middles = film.boxes[:, ::2].mean(axis=1)[:, None] + film.travel
    best, decided = abs(middles - films.WIDTH / 2).argmin(axis=1), collections.defaultdict(list)
    for number, shot in enumerate(cameras.recording(str(path)).shots()):
        if number in best:
            picture = cameras.Frame(shot.pixels, shot.time, number).picture
            for found in classifier.finder.find(picture):
                if (part := film.part_at(number, found.box)) >= 0 and best[part] == number:
                    decided[part].append(classifier.judge(picture, found).decision)
    return decided


def naming(film, decided):
    """Returns the shares of all parts that were accepted under the right name, and a wrong one."""
    right = wrong = 0
    for part, piece in enumerate(film.pieces):
        names = {one.label for one in decided.get(part, ()) if one.decision == "accept"}
        right, wrong = right + (names == {piece.name}), wrong + bool(names - {piece.name})
    return f"{right / len(film.pieces):.1%} | {wrong / len(film.pieces):.1%}"


def once(data, scratch, is_tuning=False):
    print("| Parts | Once | Missed | Twice | Of no part | Out of order ", end="")
    print("| Right | Wrong | Right, one frame | Wrong, one frame |")
    for name in ("belt", "sorter"):
        classifier, film, path = filmed(data, scratch, name, is_tuning)
        decided, order = collections.defaultdict(list), []
        for sight, part in video.parts(classifier, str(path)):
            order.append(film.part_at(sight.frame.number, part.decision.box))
            decided[order[-1]].append(part.decision)
        counts = np.array([len(decided.get(part, ())) for part in range(PARTS)])
        swaps = (np.diff([part for part in order if part >= 0]) < 0).sum()
        faults = ((counts == 0).sum(), (counts > 1).sum(), order.count(-1), swaps)
        single = on_single_frames(classifier, film, path)
        print(f"| {name} | {(counts == 1).mean():.1%} |", *(f"{n} |" for n in faults), end=" ")
        print(f"{naming(film, decided)} | {naming(film, single)} |", flush=True)


@contextlib.contextmanager
def station(scratch, source, model=None):
    """Yields a running station's client, and the delay of each decision so far."""
    with contextlib.ExitStack() as stack:
        state = stack.enter_context(tempfile.TemporaryDirectory(dir=scratch))
        stack.enter_context(mock.patch.object(cameras, "source", lambda _: source))
        settings = Settings(model_dir=model, state_dir=state, camera="film", port=0)
        running, heard = stack.enter_context(server.opened(settings)), []
        running.station.listeners.append(lambda record, delay: heard.append(delay))
        (thread := threading.Thread(target=running.serve)).start()
        stack.callback(thread.join)
        stack.callback(setattr, running.server, "should_exit", True)
        yield stack.enter_context(httpx.Client(base_url=running.url, trust_env=False)), heard


def played(path, begin, end, speed=1):
    """Returns a source that plays a film once `begin` is set, and then sets `end`."""

    def shots():
        begin.wait()
        for pixels, moment, _ in cameras.recording(str(path)).shots():
            yield cameras.Shot(pixels, moment / speed)
        end.set()

    return cameras.Source("film", shots, is_recording=True)


def pace(data, scratch):
    classifier, film, path = filmed(data, scratch, "sorter", count=150, stops=False)
    offline = len([*video.parts(classifier, str(path))])
    print(f"{len(film.pieces)} parts, and {offline} decisions where no frame is skipped.")
    print("| Load | Decisions | Skipped frames | Alarm | Median delay, ms | Longest, ms |")
    for load, speed in {"None": 1, "A fit": 1, "Ten times the frames": 10}.items():
        begin, end = threading.Event(), threading.Event()
        source = played(path, begin, end, speed)
        with station(scratch, source, str(scratch / "sorter")) as (client, delays):
            if load == "A fit":
                client.post("/v1/models/update").raise_for_status()
                time.sleep(3)
            begin.set()
            end.wait()
            time.sleep(1)
            if load == "A fit" and client.get("/v1/models").json()["job"]["state"] != "running":
                print("The fit ended before the film did.")
            skipped = client.get("/v1/live").json()["camera"].get("skipped", 0)
            alarm = any(a["name"] == "skipping" for a in client.get("/v1/alarms").json())
        times = f"{1000 * np.median(delays):.0f} | {1000 * max(delays):.0f}"
        print(f"| {load} | {len(delays)} | {skipped} of {len(film.travel)} | {alarm} | {times} |")


def teach(data, scratch):
    """Three parts pass twelve times each, while the belt goes on running under the camera."""
    folders, reels = sorted((data / "sorter_photos/train").iterdir())[::2], queue.SimpleQueue()

    def film_of(paths, count):
        return films.Film(data, [*map(films.from_photo, paths)], count, 3, stops=False)

    def shots():
        empty, due = film_of([*find_images(folders[0])][:1], 1), time.monotonic()
        while True:
            film, shown = (None, None) if reels.empty() else reels.get()
            for pixels in film.frames() if film else [empty.frame([])]:
                due = max(due + 1 / films.RATE, time.monotonic())
                yield cameras.Shot(pixels, due)
            if shown:
                shown.set()

    with tempfile.TemporaryDirectory(dir=scratch) as folder:
        os.environ["TFDS_DATA_DIR"] = f"{folder}/cache"  # Neither fit finds features cached.
        with station(scratch, cameras.Source("belt", shots)) as (client, _):
            time.sleep(3)
            for part in folders:
                client.post("/v1/teach/start", json={"name": part.name}).raise_for_status()
                reels.put((film_of([*find_images(part)][::9], 12), shown := threading.Event()))
                shown.wait()
                time.sleep(1)
            start = time.perf_counter()
            client.post("/v1/teach/fit").raise_for_status()
            while (state := client.get("/v1/teach").json())["job"]["state"] == "running":
                time.sleep(0.2)
            taught = time.perf_counter() - start
            zipfile.ZipFile(io.BytesIO(client.get("/v1/teach/photos.zip").content)).extractall(
                folder
            )
        os.environ["TFDS_DATA_DIR"] = f"{folder}/other_cache"
        command = [sys.executable, "-m", "sip17_launch.main", "fit", "taught", "--output_dir=fit"]
        start = time.perf_counter()
        subprocess.run(
            [*command, "--flagfile=taught.flags"], cwd=folder, check=True, capture_output=True
        )
        alone = time.perf_counter() - start
    for part in state["parts"]:
        print(f"{part['name']}: {len(part['pictures'])} pictures, {part['figures']}")
    print(
        state["job"]["message"], f"That took {taught:.1f} s, and sip17 fit {alone:.1f} s:", end=" "
    )
    print(f"{taught / alone:.2f} times as long (at most 1.2).")


def memory(data, scratch, minutes):
    """Runs the film over and over, as quickly as the station takes its frames."""
    path, end, sizes = scratch / f"sorter_2_{PARTS}.mp4", threading.Event(), []
    if not path.exists():  # Composing it here would count as the station's memory.
        sys.exit("Run `once` first, and this alone in a new process.")
    frames, room = minutes * 60 * films.RATE, threading.Semaphore(3)

    def shots():
        reel = itertools.chain.from_iterable(iter(cameras.recording(str(path)).shots, None))
        start = time.monotonic() - 60 * minutes
        for number, shot in zip(range(1, frames + 1), reel, strict=False):
            room.acquire()
            yield cameras.Shot(shot.pixels, start + number / films.RATE)
            if number % (frames // 10) == 0:
                sizes.append(psutil.Process().memory_info().rss / 1e6)
        end.set()

    take = cameras.Camera.take
    with (
        mock.patch.object(
            cameras.Camera, "take", lambda *a: (f := take(*a), f and room.release())[0]
        ),
        station(scratch, cameras.Source("film", shots), str(scratch / "sorter")) as (client, heard),
    ):
        while not end.wait(1):
            for route in ("status", "live"):  # As an open page does.
                client.get(f"/v1/{route}", timeout=60)
    print(f"{len(heard):,} decisions in {minutes} minutes of film. MB after each tenth:")
    print(*(f"{size:.0f}" for size in sizes))


if __name__ == "__main__":
    parts = {"once": once, "tuning": functools.partial(once, is_tuning=True)}
    parts |= {"pace": pace, "teach": teach, "hour": functools.partial(memory, minutes=60)}
    parts |= {"memory": functools.partial(memory, minutes=6)}
    if len(sys.argv) < 4 or set(sys.argv[3:]) - set(parts):
        sys.exit(__doc__)
    Path(sys.argv[2]).mkdir(exist_ok=True)
    for name in sys.argv[3:]:
        parts[name](*(Path(argument).absolute() for argument in sys.argv[1:3]))
