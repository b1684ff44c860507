"""A fit of a table of examples, and the request that an export keeps."""

import dataclasses
import json
import shutil
from pathlib import Path

import pytest

from sip17_line import Classifier
from sip17_line.backbones import DEFAULT
from sip17_line.exports import request
from sip17_line.exports.manifest import Manifest
from sip17_line.exports.records import Concern, from_format_3
from sip17_line.fitting import Options, examples, fit, held_out
from sip17_line.fitting.examples import Example, Examples, Origin

QUICK = Options(image_size=48, backbone=DEFAULT)
NAMES = {"bar": 'Bolt 1/4", long', "disc": "螺" * 200, "ring": "unknown"}


def write(folder, rows, **more):
    """Writes rows of a file, a label and an origin, under names that tell nothing."""
    folder.mkdir()
    for number, (file, _, _) in enumerate(rows):
        shutil.copy(file, folder / f"mask_{number}.png")
    table = [Example(f"mask_{n}.png", label, origin) for n, (_, label, origin) in enumerate(rows)]
    examples.FORMAT.write_json(folder / examples.TABLE, Examples(table, **more))
    return folder


def test_any_label_survives_and_the_folder_may_lie_anywhere(pretrained, photos, sip17, tmp_path):
    pretrained()
    rows = [
        (photos / f"train/{own}/{n}.png", name, Origin.TAUGHT)
        for own, name in NAMES.items()
        for n in range(12)
    ]
    folder = write(tmp_path / "taught", rows)
    (folder / "mask_0.png").write_bytes(b"\x89PNG")
    made = fit(folder, tmp_path / "first", options=QUICK)
    assert sorted(made.class_names) == sorted(NAMES.values())
    assert [n.names for n in made.policy.warnings if n.code == Concern.UNREADABLE] == [
        ["mask_0.png"]
    ]
    model = Classifier.load(tmp_path / "first")
    assert {own: model.decide(photos / f"test/{own}/0.png").label for own in NAMES} == NAMES

    moved = folder.rename(tmp_path / "moved")
    request.FORMAT.write_json(tmp_path / "request.json", model.manifest.request(str(moved)))
    flags = f"--request={tmp_path}/request.json", f"--output_dir={tmp_path}/again"
    assert sip17("fit", *flags)[0] == 0
    assert Manifest.load(tmp_path / "again/export").id == made.id
    assert "would ignore --seed" in sip17("fit", *flags, "--seed=1")[2]


def test_examples_rename_retire_and_join_the_photos_by_origin(pretrained, photos, tmp_path):
    pretrained()
    wedges = sorted(photos.glob("ood/wedge/*"))
    origins = [Origin.TAUGHT] * 6 + [Origin.REVIEWED] * 3 + [Origin.AUDITED] * 2
    rows = [(file, "a, b", origin) for file, origin in zip(wedges, origins, strict=False)]
    renamed = {"bar": "disc", "disc": "bar", "ring": None, "wedge": "a, b"}
    folder = write(tmp_path / "examples", rows, renamed=renamed)
    made = fit(photos, tmp_path / "out", options=dataclasses.replace(QUICK, reviewed_dir=folder))
    assert (made.class_names, made.source.renamed) == (["a, b", "bar", "disc"], renamed)
    assert made.by_class["validation"]["a, b"]["images"] == 6 + 2
    assert "ring" in made.by_class["ood"]
    assert Classifier.load(tmp_path / "out").decide(photos / "test/bar/0.png").label == "disc"
    assert {p.part for p in held_out(made.request(), "test", 9, None)} == set(NAMES)


@pytest.mark.parametrize("color", ["--color=False", "--nocolor"])
def test_the_flags_that_older_exports_stored_become_a_request(color):
    stored = json.loads((Path(__file__).parents[2] / "format_2/fit/export/export.json").read_text())
    stored["source"]["arguments"] += ["--roi=1,2,30,40", "--max_error=0.02", color]
    found = from_format_3(stored)["source"]["request"]
    assert (found.photos, found.formats) == ("/srv/line/photos", ("onnx",))
    assert found.rule == request.Rule(max_error=0.02)
    assert found.options == Options(
        "/srv/line/backbone", False, None, 48, False, roi=(1, 2, 30, 40)
    )
