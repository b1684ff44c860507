"""Listing folders and zips."""

import os
import shutil
import zipfile

import pytest

from sip17_core import folder
from sip17_tfds import DataError, Source, files, load_extra
from sip17_tfds.files import find_images
from sip17_tfds.layouts import archives


def names(root):
    return [path.relative_to(root).as_posix() for path in find_images(root)]


def test_images_are_sorted_and_junk_is_skipped_in_silence(photos, caplog):
    root = photos({"b": 1, "a/deep": 2, "__MACOSX/a": 1, ".git": 1})
    for junk in (".DS_Store", "Thumbs.db", "a/._0.png", "a/notes.txt", "README", "desktop.ini"):
        (root / junk).write_text("junk")
    (root / "b/0.png").rename(root / "b/0.PNG")
    assert names(root) == ["a/deep/0.png", "a/deep/1.png", "b/0.PNG"]
    assert not caplog.records


def test_formats_that_we_do_not_read_are_named(photos, caplog):
    root = photos({"a": 1})
    for name in ("IMG_1.JXL", "raw.cr2", "frame"):
        (root / "a" / name).touch()
    assert names(root) == ["a/0.png"]
    assert all(name in caplog.text for name in ("IMG_1.JXL", "raw.cr2", "a/frame"))


def test_links_are_followed_but_never_in_circles(photos):
    root, elsewhere = photos({"a": 1}), photos({"b": 1}, root="elsewhere")
    (root / "b").symlink_to(elsewhere / "b")
    (root / "a/up").symlink_to(root.parent)
    (root / "a/itself").symlink_to(root / "a/itself")
    (elsewhere / "b/back").symlink_to(root)
    assert names(root) == ["a/0.png", "b/0.png"]


def test_a_folder_is_not_listed_before_its_turn(photos):
    root = photos({"a": 1, "b": 1})
    found = find_images(root)
    next(found)
    (root / "b/0.png").rename(root / "b/late.png")
    assert list(found) == [root / "b/late.png"]


def test_one_file_is_a_photo_exactly_if_the_search_finds_it(photos):
    skipped = ["@eaDir/0.png", "a/#recycle/b", "@Recycle", "a/.@__thumb", "review/unlabelled"]
    root = photos({"": 1, "#8 screw": 1})
    with folder.claim(root / "review", "review.json", {"model": "x"}):
        photos(dict.fromkeys(skipped, 1))
    for name in ("raw.cr2", "._0.png", "notes.txt"):
        (root / name).touch()
    reported = []
    found = list(find_images(root, lambda path, reason: reported.append(path)))
    assert (found, reported) == ([root / "#8 screw/0.png", root / "0.png"], [root / "raw.cr2"])
    taken = {path for path in root.rglob("*") if path.is_file() and files.is_photo(root, path)}
    assert taken == {*found, *reported}


def test_an_unreadable_subfolder_is_reported_and_the_rest_is_found(photos, monkeypatch):
    root, scandir, errors = photos({"a": 1, "b": 1}), os.scandir, {}

    def refusing(path):  # File modes do not stop root.
        if os.fspath(path) == str(root / "a"):
            raise PermissionError(13, "Permission denied")
        return scandir(path)

    monkeypatch.setattr(os, "scandir", refusing)
    assert list(find_images(root, errors.__setitem__)) == [root / "b/0.png"]
    assert list(errors) == [root / "a"] and "Permission denied" in errors[root / "a"]


def test_a_missing_folder_is_named(tmp_path):
    with pytest.raises(DataError, match="nowhere"):
        names(tmp_path / "nowhere")


@pytest.mark.parametrize("member", ["../out.png", "a/../../out.png", "..\\out.png", "C:/out.png"])
def test_a_zip_whose_member_points_outside_is_refused(tmp_path, member):
    path = tmp_path / "inner" / "photos.zip"
    path.parent.mkdir()
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr(member, "x")
    with pytest.raises(DataError, match="point outside"):
        load_extra(path, Source(), ["a"])
    assert not list(tmp_path.rglob("*.png"))


@pytest.mark.parametrize(
    ("limit", "reason"),
    [
        ("MAX_ARCHIVE_BYTES", "over the limit"),
        ("MAX_MEMBER_BYTES", "unpacks to over"),
        ("MAX_FILES", "holds over 2 files"),
    ],
)
def test_a_zip_beyond_a_limit_is_refused(photos, monkeypatch, limit, reason):
    root = photos({"a": 3})
    monkeypatch.setattr(files if limit == "MAX_FILES" else archives, limit, 2)
    with pytest.raises(DataError, match=reason):
        load_extra(shutil.make_archive(root, "zip", root), Source(), ["a"])


def test_half_a_download_is_refused(photos, tmp_path):
    root = photos({"a": 3})
    shutil.make_archive(root, "zip", root)
    path = tmp_path / "photos.zip"
    path.write_bytes(path.read_bytes()[:2000])
    with pytest.raises(DataError, match="download it again"):
        load_extra(path, Source(), ["a"])


def test_folders_that_link_to_each_other_give_each_file_once(photos):
    root, outside = photos(dict.fromkeys("abcd", 0) | {"e": 1}), photos({"x": 1}, root="outside")
    for name in "abcde":
        (root / name / "out").symlink_to(outside)
        for other in "abcde":
            (root / name / f"to_{other}").symlink_to(root / other)
    assert names(root) == ["a/out/x/0.png", "e/0.png"]


def test_nesting_beyond_the_limit_is_one_error_and_the_rest_goes_on(photos):
    root, errors = photos({"a/" * 64: 1, "b/" * 300: 1, "c": 1}), []
    found = list(find_images(root, lambda path, reason: errors.append(reason)))
    assert [path.relative_to(root).parts[0] for path in found] == ["a", "c"]
    assert len(errors) == 1 and "over 64 folders deep" in errors[0]


def test_our_own_folders_are_known_without_the_lock_that_windows_deletes(photos):
    root = photos({"a": 1})
    with folder.claim(root / "review", "review.json", {"model": "x"}):
        photos({"review/unlabelled": 1})
    (root / "review/.lock").unlink(missing_ok=True)
    (root / "a/config.json").write_text('{"camera": 1}')
    assert names(root) == ["a/0.png"]
