"""Holds the environment that runs it to what a line PC is promised: python line_pc.py NEW_FOLDER

It is under 900 MB and has no TensorFlow. The demo fits a model and sorts for its PLC, a part is
taught and the model updated, and `check` and `predict` read photos and a video.
"""

import csv
import importlib.util
import itertools
import json
import os
import re
import subprocess
import sys
import time
import urllib.request
from pathlib import Path

import cv2

from sip17_line.station.core.settings import Controls
from sip17_line.station.demo.belt import Belt

MOST_MEGABYTES = 900
SIP17 = str(Path(sys.executable).with_name("sip17"))


def check_install():
    megabytes = int(subprocess.check_output(["du", "-sB1", sys.prefix]).split()[0]) / 1e6
    print(f"The line PC's install takes {megabytes:.0f} MB.", flush=True)
    assert megabytes < MOST_MEGABYTES
    assert not importlib.util.find_spec("tensorflow")


def check_station(url):
    """Waits until the PLC has sorted a part, confirms its label, teaches a new one, and fits."""
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def call(path, body=None):
        data = None if body is None else json.dumps(body).encode()
        request = urllib.request.Request(url + path, data, {"Content-Type": "application/json"})
        with opener.open(request, timeout=60) as answer:
            return json.loads(answer.read() or "null")

    def wait_for(path, test):
        deadline = time.monotonic() + 900
        while not test(answer := call(path)):
            assert time.monotonic() < deadline, answer
            time.sleep(0.5)
        return answer

    accepted = "/v1/decisions?decision=accept"
    found = wait_for(accepted, lambda found: any(d["plc"] == "taken" for d in found["decisions"]))
    part = found["decisions"][0]
    call("/v1/labels", {"ids": [part["id"]], "label": part["label"]})
    call("/v1/demo", {"scene": "new_part"})
    call("/v1/teach/start", {"name": "Pulley"})
    wait_for("/v1/teach", lambda teaching: teaching["lesson"]["taken"] >= 2 * teaching["least"])
    call("/v1/demo", {"scene": "stopped"})
    call("/v1/teach/fit", {})
    models = wait_for("/v1/models", lambda found: found["job"]["state"] != "running")
    print(models["job"]["message"], flush=True)
    assert models["job"]["state"] == "done" and len(models["versions"]) == 2
    assert "Pulley" in models["versions"][0]["classes"]


def check_video(export):
    """Films the demo's belt for 80 frames, in which 8 to 14 parts pass."""
    frames = [frame.pixels for frame in itertools.islice(Belt(Controls()).source.frames(), 80)]
    size = frames[0].shape[1::-1]
    video = cv2.VideoWriter("belt.avi", cv2.VideoWriter.fourcc(*"MJPG"), 15, size)
    for pixels in frames:
        video.write(pixels)
    video.release()
    predict = [SIP17, "predict", f"--model_dir={export}", "belt.avi", "--output=rows.csv"]
    subprocess.run(predict, check=True)
    rows = list(csv.DictReader(Path("rows.csv").read_text("utf-8-sig").splitlines()))
    assert 8 <= len(rows) <= 14 and any(row["decision"] == "accept" for row in rows), rows


def main(folder):
    check_install()
    folder.mkdir()
    os.chdir(folder)  # Away from the checkout, so that only what was installed is found.
    serve = [SIP17, "serve", "--demo", "--port=0", "--state_dir=state"]
    with subprocess.Popen(serve, stdout=subprocess.PIPE, text=True) as station:
        try:
            lines = (re.search(r"http://127\.0\.0\.1:\d+", line) for line in station.stdout)
            check_station(next(filter(None, lines))[0])
        finally:
            station.terminate()
    subprocess.run([SIP17, "check", "state/demo/photos/test"], check=True)
    check_video("state/demo/fit/export")
    print("The line PC's checks passed.")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
