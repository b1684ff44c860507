import dataclasses
import json
import pickle
from pathlib import Path

import numpy as np
import pytest

from sip17_core.errors import InputError
from sip17_core.files import atomic_write, spreadsheet_text, write_json
from sip17_core.formats import Count, Format

ANY = Format(dict)
read_json, read_npz = ANY.read_json, ANY.read_npz


def test_a_file_appears_whole_with_ordinary_permissions(tmp_path):
    path = tmp_path / "new" / "folder" / "file"
    with atomic_write(path) as file:
        file.write(b"whole")
        assert [other.suffix for other in path.parent.iterdir()] == [".partial"]
    (tmp_path / "plain").touch()
    assert list(path.parent.iterdir()) == [path] and path.read_bytes() == b"whole"
    assert path.stat().st_mode == (tmp_path / "plain").stat().st_mode


def test_an_interrupted_write_leaves_the_old_file_and_nothing_else(tmp_path):
    path = tmp_path / "file"
    path.write_bytes(b"old")
    with pytest.raises(KeyboardInterrupt), atomic_write(path) as file:
        file.write(b"new")
        raise KeyboardInterrupt
    assert list(tmp_path.iterdir()) == [path] and path.read_bytes() == b"old"


def test_a_refused_write_names_the_file_that_was_asked_for(tmp_path):
    path = tmp_path / "taken"
    path.mkdir()
    with pytest.raises(IsADirectoryError) as caught, atomic_write(path) as file:
        file.write(b"new")
    assert caught.value.filename == str(path)
    assert list(tmp_path.iterdir()) == [path]


def test_json_is_strict_and_takes_numpy_values(tmp_path):
    value = {"a": np.float32("nan"), "b": (np.inf, np.int64(2)), "c": np.ones(1), "d": Path("x")}
    write_json(tmp_path / "f", value)
    expected = {"a": None, "b": [None, 2], "c": [1.0], "d": "x"}
    assert json.loads((tmp_path / "f").read_text()) == expected


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_json_is_read_as_windows_saves_it(tmp_path, encoding):
    (tmp_path / "f").write_bytes('{"part":\r\n"écrou"}'.encode(encoding))
    assert read_json(tmp_path / "f") == {"part": "écrou"}


@pytest.mark.parametrize("kind", ["json", "npz"])
def test_older_files_go_through_the_migrations_that_they_lack_and_newer_ones_are_refused(
    tmp_path, kind
):
    steps = [lambda old: {"a": old["a"] + 1}, lambda old: {"a": old["a"] * 10}]
    formats, path = [Format(dict, steps[:count]) for count in range(3)], tmp_path / "f"
    for writer, expected in zip(formats, [80, 70, 7], strict=True):
        writer.write_json(path, {"a": 7}) if kind == "json" else writer.write_npz(path, a=7)
        assert getattr(formats[2], f"read_{kind}")(path)["a"] == expected
    with pytest.raises(InputError, match=r"format_version 3, newer .* upgrade"):
        getattr(formats[1], f"read_{kind}")(path)


def test_a_refusal_names_the_file_and_the_field_and_a_whole_number_is_a_number(tmp_path):
    notes = Format(dataclasses.make_dataclass("Notes", [("rate", float), ("size", Count)]))
    notes.write_json(tmp_path / "f", {"rate": -4, "size": 2})
    assert vars(notes.read_json(tmp_path / "f")) == {"rate": -4.0, "size": 2}
    for wrong in {"rate": 1, "size": -2}, {"rate": 1, "size": "2"}, {"rate": 1}:
        notes.write_json(tmp_path / "f", wrong)
        with pytest.raises(InputError, match=r"f is damaged .*'size'"):
            notes.read_json(tmp_path / "f")


@pytest.mark.parametrize("read", [read_json, read_npz])
@pytest.mark.parametrize("data", [b"", b"[1]", b"\xff\x00{", b'{"format_version": "1"}'])
def test_damaged_files_are_refused(tmp_path, read, data):
    (tmp_path / "f").write_bytes(data)
    with pytest.raises(InputError, match="is damaged"):
        read(tmp_path / "f")


@pytest.mark.parametrize("read", [read_json, read_npz])
def test_wrong_paths_are_refused(tmp_path, read):
    for path in tmp_path, tmp_path / "absent":
        with pytest.raises(InputError, match="check the path"):
            read(path)


def test_no_single_wrong_byte_gives_wrong_numbers_or_a_traceback(tmp_path):
    path = tmp_path / "f.npz"
    ANY.write_npz(path, a=np.arange(9))
    good = path.read_bytes()
    for i in range(len(good)):
        path.write_bytes(good[:i] + bytes([good[i] ^ 0xFF]) + good[i + 1 :])
        try:
            arrays = read_npz(path)
        except InputError:
            continue
        assert all(array.tolist() == list(range(9)) for array in arrays.values())


def test_pickles_are_neither_read_nor_written(tmp_path):
    np.savez(tmp_path / "objects.npz", names=np.array(["a"], dtype=object))
    (tmp_path / "pickle.npz").write_bytes(pickle.dumps({"a": 1}))
    with pytest.raises(InputError, match="pickled objects"):
        read_npz(tmp_path / "objects.npz")
    with pytest.raises(InputError, match="is damaged"):
        read_npz(tmp_path / "pickle.npz")
    with pytest.raises(TypeError, match="Python objects"):
        ANY.write_npz(tmp_path / "new.npz", a=[None])


def test_only_formulas_gain_an_apostrophe():
    for text in "=1+1", "+1", "-x", "@a", "\tb", " =1":
        assert spreadsheet_text(text) == f"'{text}"
    for text in "", "a=b", 'a,"b"', "<b>x</b>":
        assert spreadsheet_text(text) == text
