"""Holds the environment that runs it to what a line PC is promised: python line_pc.py NEW_FOLDER

It is under 900 MB and has no TensorFlow, and `serve --demo`, an update, `check` and `fit` work.
"""

import importlib.util
import json
import os
import re
import subprocess
import sys
import time
import urllib.request
from pathlib import Path

MOST_MEGABYTES = 900
SIP17 = str(Path(sys.executable).with_name("sip17"))


def check_install():
    megabytes = int(subprocess.check_output(["du", "-sB1", sys.prefix]).split()[0]) / 1e6
    print(f"The line PC's install takes {megabytes:.0f} MB.", flush=True)
    assert megabytes < MOST_MEGABYTES
    assert not importlib.util.find_spec("tensorflow")


def check_update(url):
    """Waits until the demo's PLC has sorted a part, confirms a label, and fits again with it."""
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def call(path, body=None):
        data = None if body is None else json.dumps(body).encode()
        request = urllib.request.Request(url + path, data, {"Content-Type": "application/json"})
        with opener.open(request, timeout=60) as answer:
            return json.load(answer)

    def wait_for(path, test):
        deadline = time.monotonic() + 900
        while not test(answer := call(path)):
            assert time.monotonic() < deadline, answer
            time.sleep(0.5)
        return answer

    accepted = "/v1/decisions?decision=accept"
    found = wait_for(accepted, lambda found: any(d["plc"] == "taken" for d in found["decisions"]))
    part = found["decisions"][0]
    call("/v1/demo", {"scene": "stopped"})
    call("/v1/labels", {"ids": [part["id"]], "label": part["label"]})
    call("/v1/models/update", {})
    models = wait_for("/v1/models", lambda found: found["job"]["state"] != "running")
    print(models["job"]["message"], flush=True)
    assert models["job"]["state"] == "done" and len(models["versions"]) == 2


def main(folder):
    check_install()
    folder.mkdir()
    os.chdir(folder)  # Away from the checkout, so that only what was installed is found.
    serve = [SIP17, "serve", "--demo", "--port=0", "--state_dir=state"]
    with subprocess.Popen(serve, stdout=subprocess.PIPE, text=True) as station:
        try:
            lines = (re.search(r"http://127\.0\.0\.1:\d+", line) for line in station.stdout)
            check_update(next(filter(None, lines))[0])
        finally:
            station.terminate()
    photos, empty = "state/demo/photos", "--background=state/demo/empty"
    subprocess.run([SIP17, "check", f"{photos}/test"], check=True)
    fit = [SIP17, "fit", f"{photos}/validation", empty, "--image_size=48", "--output_dir=fit"]
    subprocess.run(fit, check=True)
    assert Path("fit/export/export.json").exists()


if __name__ == "__main__":
    main(Path(sys.argv[1]))
