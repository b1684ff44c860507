"""How many taps name sixty photos of a new part among ninety of its three nearest look-alikes.

python tests/benchmarks/review.py EXPORT PHOTOS   # PHOTOS has a folder for each unknown part

A person who makes no mistake works the real Review page in Chromium, on a tablet's screen. They
skip groups without the new part, and tick or untick by the shortest way. Typing counts as one tap.
"""

import re
import shutil
import sys
import tempfile
import threading
from pathlib import Path

import numpy as np
from playwright.sync_api import expect, sync_playwright

from sip17_line import Classifier
from sip17_line.station import server
from sip17_line.station.core.records import Arrival
from sip17_line.station.core.settings import Settings
from sip17_line.station.store.examples import Origin
from sip17_tfds.files import find_images

NEW, EACH_OTHER = 60, 30
TILES = """[...document.querySelectorAll(".choice, .work > .closer:only-child")]
    .map((e) => [e.querySelector("img").src, e.ariaPressed !== "false"])"""


def cases(export, photos):
    """Yields each part's name and photos, and its look-alikes' photos."""
    classifier, rng = Classifier.load(export), np.random.default_rng(0)
    paths = {folder.name: list(find_images(folder)) for folder in sorted(Path(photos).iterdir())}
    means = np.array(
        [np.mean([classifier.examine(p)[1] for p in own[::6]], axis=0) for own in paths.values()]
    )
    means /= np.linalg.norm(means, axis=1, keepdims=True)
    for name, likeness in zip(paths, means @ means.T, strict=True):
        near = [list(paths)[i] for i in np.argsort(-likeness)[1:4]]
        others = [path for other in near for path in rng.permutation(paths[other])[:EACH_OTHER]]
        yield name, list(rng.permutation(paths[name])[:NEW]), others


def work(page, wanted):
    """Labels the parts with these ids, and returns the taps."""
    taps, left = 0, set(wanted)

    def tap(name):
        nonlocal taps
        taps += 1
        page.get_by_role("button", name=name, exact=True).tap()

    while left:
        expect(page.get_by_role("button", name="Skip")).to_be_enabled(timeout=60_000)
        tiles = {int(re.findall(r"/(\d+)/image", src)[0]): on for src, on in page.evaluate(TILES)}
        right = left & tiles.keys()
        if not right:
            tap("Skip")
            continue
        ways = {None: {id_ for id_ in tiles if tiles[id_]}, "None": set(), "All": set(tiles)}
        first = min(ways, key=lambda way: bool(way) + len(ways[way] ^ right))
        if first:
            tap(first)
        for id_ in ways[first] ^ right:
            tap(f"Part {list(tiles).index(id_) + 1}")
        if left == set(wanted):
            tap("New class…")
            page.get_by_label("Name", exact=True).fill("New")
            page.keyboard.press("Enter")
            taps += 2
            expect(page.get_by_role("button", name="New", exact=True)).to_be_visible(timeout=60_000)
        else:
            tap("New")
        left -= right
    expect(page.get_by_role("button", name="Skip")).to_be_enabled(timeout=60_000)
    return taps


def measure(browser, export, new, others):
    with tempfile.TemporaryDirectory() as state_dir:
        settings = Settings(model_dir=export, state_dir=state_dir, port=0, audit_share=0)
        with server.opened(settings) as running:
            thread = threading.Thread(target=running.serve, daemon=True)
            thread.start()
            mixed = np.random.default_rng(0).permutation(new + others)
            records = {
                p: running.station.inspector.decide(Arrival("http", p.read_bytes())) for p in mixed
            }
            wanted = {records[p].id for p in new if records[p].decision == "reject"}
            page = browser.new_page(viewport={"width": 1024, "height": 768}, has_touch=True)
            page.goto(f"{running.url}/#review")
            taps = work(page, wanted)
            page.close()
            labelled = {part.id for part in running.station.store.examples.of(Origin.REVIEWED)}
            running.server.should_exit = True
            thread.join()
    return len(wanted), taps, len(labelled - wanted)


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    print("| New part | Its rejects | Taps | Wrong labels |\n|---|---|---|---|")
    with sync_playwright() as playwright:
        chromium = playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=["--disable-background-networking"]
        )
        for part, *sets in cases(*sys.argv[1:]):
            print("| {} | {} | {} | {} |".format(part, *measure(chromium, sys.argv[1], *sets)))
