import csv
import dataclasses
import html.parser
import json
import os
import tracemalloc

import pytest
from PIL import Image

from sip17_core.errors import InputError, UsageError
from sip17_line import Decision
from sip17_line.exports import review, rows
from sip17_line.exports.manifest import Manifest
from sip17_line.exports.records import Promise

NAMES = ["<b>x</b>", "=1+1", "a_b%$", 'a,"b"', "two\rlines", "Ölring 歯車", "{{ 7 * 7 }}"]
MANIFEST = Manifest(
    NAMES, 32, False, 0, "soft", "total", 0.5, Promise(), {}, {"model.tflite": "0" * 64}
)


def row(path="a.png", label="bar", decision="reject", score=-1.5):
    return Decision(path=str(path), label=label, decision=decision, confidence=0.5, score=score)


def write(output, form, decisions):
    with rows.writer(output, form) as add:
        for decision in decisions:
            add(decision)


def collect(folder, decisions, manifest=MANIFEST):
    with review.collector(folder, manifest) as add:
        for decision in decisions:
            add(decision)
    return Page((folder / "index.html").read_bytes().decode())


def photo(path, shade):
    path.parent.mkdir(exist_ok=True)
    Image.new("L", (40, 30), shade).save(path)
    return path


class Page(html.parser.HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(source)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data

    def values(self, tag, attribute):
        return [attributes[attribute] for name, attributes in self.tags if name == tag]


def test_names_stay_text_in_csv_and_numbers_stay_numbers(tmp_path):
    write(tmp_path / "out.csv", "csv", [row(name, name) for name in NAMES])
    with (tmp_path / "out.csv").open(encoding="utf-8", newline="") as file:
        read = list(csv.DictReader(file))
    expected = ["'=1+1" if name == "=1+1" else name for name in NAMES]
    assert [r["path"] for r in read] == [r["label"] for r in read] == expected
    assert {r["score"] for r in read} == {"-1.5"}


def test_json_lines_keep_every_name_exactly_and_hold_no_nan(tmp_path):
    names = [*NAMES, os.fsdecode(b"latin\xe9.png")]
    write(tmp_path / "out", "jsonl", [row(name, score=float("nan")) for name in names])
    read = [json.loads(line) for line in (tmp_path / "out").read_text().splitlines()]
    assert [(r["path"], r["score"]) for r in read] == [(name, None) for name in names]


@pytest.mark.parametrize("form", rows.FORMATS)
def test_output_replaces_earlier_decisions_only_and_only_when_complete(form, tmp_path):
    def interrupted():
        yield row("third.png")
        raise KeyboardInterrupt

    output = tmp_path / "out"
    write(output, form, [row("first.png")])
    write(output, form, [row("second.png")])
    with pytest.raises(KeyboardInterrupt):
        write(output, form, interrupted())
    assert [f"{n}.png" in output.read_text() for n in ("first", "second", "third")] == [0, 1, 0]

    output.write_text("path,label\nmy,own\n")
    with pytest.raises(UsageError, match="other than decisions"):
        write(output, form, [row()])
    assert output.read_text() == "path,label\nmy,own\n"


def test_rows_take_constant_memory(tmp_path):
    tracemalloc.start()
    try:
        write(tmp_path / "out", "csv", (row(f"{i:0500}") for i in range(5000)))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < (tmp_path / "out").stat().st_size / 4


def test_review_copies_the_rejected_only_and_keeps_namesakes_apart(tmp_path):
    first, second, fine = (photo(tmp_path / f"{i}/shot.tif", i) for i in range(3))
    folder = tmp_path / "review"
    page = collect(folder, [row(first, score=1), row(second, score=2), row(fine, "bar", "accept")])
    linked = [(folder / link).read_bytes() for link in page.values("a", "href")[1:]]
    assert linked == [second.read_bytes(), first.read_bytes()]
    assert len(list((folder / "unlabelled").iterdir())) == 2
    assert [Image.open(folder / src).format for src in page.values("img", "src")] == ["JPEG"] * 2


def test_review_grows_over_runs_and_does_not_bring_back_what_a_person_moved(tmp_path):
    first, second, third = (photo(tmp_path / f"{i}.png", i) for i in range(3))
    collect(tmp_path / "review", [row(first), row(second)])
    next((tmp_path / "review/unlabelled").glob("0_*")).rename(tmp_path / "labelled.png")
    page = collect(tmp_path / "review", [row(first), row(third)])
    assert sorted(page.values("img", "title")) == [str(second), str(third)]


def test_a_full_page_shows_the_least_trusted_and_says_so(tmp_path, monkeypatch):
    monkeypatch.setattr(review, "MOST_ON_PAGE", 2)
    paths = [photo(tmp_path / f"{i}.png", i) for i in range(4)]
    page = collect(tmp_path / "review", [row(path, score=i) for i, path in enumerate(paths)])
    assert page.values("img", "title") == [str(paths[3]), str(paths[2])]
    assert "4 images to review" in page.text
    assert "the 2 least trusted" in page.text


def test_names_stay_text_in_the_gallery(tmp_path):
    paths = [photo(tmp_path / f'"><b>{i} #?%.png', i) for i in range(len(NAMES))]
    page = collect(tmp_path / "review", map(row, paths, NAMES))
    assert "b" not in {tag for tag, _ in page.tags}
    assert all(f"Best guess: {name} (1)" in page.text for name in NAMES)
    assert sorted(page.values("img", "title")) == sorted(map(str, paths))
    assert all((tmp_path / "review" / link).exists() for link in page.values("a", "href"))


def test_review_refuses_other_files_and_another_exports_images(tmp_path):
    (tmp_path / "index.html").write_text("my own")
    with pytest.raises(UsageError, match=r"other files.*--review_dir"):
        collect(tmp_path, [])
    assert (tmp_path / "index.html").read_text() == "my own"
    collect(tmp_path / "review", [])
    with pytest.raises(UsageError, match=r"threshold is 0\.5 there"):
        collect(tmp_path / "review", [], dataclasses.replace(MANIFEST, threshold=0.7))


def test_a_second_writer_of_one_output_is_refused(tmp_path):
    with rows.writer(tmp_path / "out.csv", "csv") as add:
        add(row("first.png"))
        with pytest.raises(UsageError, match=r"Another process .*out\.csv"):
            write(tmp_path / "out.csv", "csv", [row("second.png")])
    assert [path.name for path in tmp_path.iterdir()] == ["out.csv"]
    assert "first.png" in (tmp_path / "out.csv").read_text()


def test_rows_are_rescued_when_a_spreadsheet_holds_the_output(tmp_path, monkeypatch):
    def held(*paths):  # As Windows has it.
        raise PermissionError(13, "Access is denied")

    write(tmp_path / "out.csv", "csv", [row("first.png")])
    monkeypatch.setattr(type(tmp_path), "replace", held)
    monkeypatch.setattr("time.sleep", lambda seconds: None)
    with pytest.raises(InputError, match="has it open") as error:
        write(tmp_path / "out.csv", "csv", [row("second.png")])
    (spare,) = tmp_path.glob("out.*.csv")
    assert str(spare) in str(error.value)
    assert "second.png" in spare.read_text()
    assert "first.png" in (tmp_path / "out.csv").read_text()


def test_review_goes_on_past_a_file_that_went_or_changed(tmp_path, caplog):
    changed, kept = photo(tmp_path / "changed.png", 1), photo(tmp_path / "kept.png", 2)
    changed.write_bytes(b"half")
    page = collect(tmp_path / "review", [row(tmp_path / "gone.png"), row(changed), row(kept)])
    assert page.values("img", "title") == [str(kept)]
    assert "gone.png" in caplog.text and "changed.png" in caplog.text


@pytest.mark.parametrize("damage", ["", "{}", '{"key": 1, "file": null}'])
def test_a_damaged_card_spoils_no_other_and_is_made_again(tmp_path, damage, caplog):
    first, second = (photo(tmp_path / f"{i}.png", i) for i in range(2))
    collect(tmp_path / "review", [row(first)])
    next((tmp_path / "review/.cards").glob("*.json")).write_text(damage)
    assert collect(tmp_path / "review", [row(second)]).values("img", "title") == [str(second)]
    assert "damaged card" in caplog.text
    assert len(collect(tmp_path / "review", [row(first)]).values("img", "title")) == 2
