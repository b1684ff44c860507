"""Video files as cameras and editors save them, made by FFmpeg's own program."""

import os
import sys

import numpy as np
import pytest

from sip17_line.capture import videos
from sip17_tfds.errors import DataError

H264 = "-c:v libx264 -g 10 -pix_fmt yuv420p"


def outcome(path):
    """Returns the frames, and the cause if they end badly."""
    frames = []
    try:
        frames.extend(videos.read(path))
    except DataError as error:
        return frames, str(error)
    return frames, None


@pytest.mark.parametrize(
    ("name", "flags"),
    [
        ("clip.MTS", H264),
        ("clip.h264", H264),
        ("clip.wmv", ""),
        ("clip.mjpeg", ""),
        ("Bänd_12:30_%d.avi", "-c:v mjpeg"),
        ("long_sound.avi", f"-f lavfi -i sine=d=5 {H264}"),
        ("piped.avi", "-c:v mjpeg -seekable 0"),
        ("grey.mkv", "-c:v ffv1 -pix_fmt gray16le"),
        ("long_sound.mkv", f"-f lavfi -i sine=d=5 {H264}"),
        ("fragments.mp4", f"{H264} -movflags frag_keyframe+empty_moov"),
    ],
)
def test_every_frame_is_read_with_its_time(ffmpeg, capfd, caplog, name, flags):
    frames, cause = outcome(path := ffmpeg(name, flags))
    assert videos.is_video(path) and not cause and not any(capfd.readouterr())
    assert not caplog.text
    assert [frame.time for frame in frames] == pytest.approx(np.arange(50) / 25, abs=0.002)
    assert {frame.pixels.shape for frame in frames} == {(120, 160, 3)}


def test_a_trimmed_video_is_read_to_its_end(ffmpeg):
    whole, _ = outcome(ffmpeg("whole.mp4", "-c:v libx264 -g 250"))
    frames, cause = outcome(ffmpeg("trimmed.mp4", "-c copy", "-ss 1.2 -i whole.mp4"))
    assert not cause and len(frames) == 20 and (frames[-1].pixels == whole[-1].pixels).all()


def test_a_frame_is_found_by_its_time_where_the_rate_varies(ffmpeg):
    path = ffmpeg("uneven.mkv", f"-vf select=lt(n\\,10)+gt(n\\,39) -vsync vfr {H264}")
    assert not outcome(path)[1]
    frame = videos.frame_at(path, 1.645)
    assert (frame.number, frame.time) == (11, pytest.approx(1.64))
    with pytest.raises(DataError, match="ends before second 3"):
        videos.frame_at(path, 3)


def test_a_video_is_shown_upright_and_with_square_pixels(ffmpeg):
    ffmpeg("narrow.mp4", f"-vf setsar=3/2 {H264}")
    turned = ffmpeg("turned.mp4", "-c copy -metadata:s:v rotate=90", "-i narrow.mp4")
    shown = ffmpeg("shown.mp4", f"-vf scale=120:240,setsar=1 {H264}", "-i turned.mp4")
    ours, players = (videos.frame_at(path, 0).pixels.astype(int) for path in (turned, shown))
    assert ours.shape == (240, 120, 3) and np.abs(ours - players).mean() < 8


@pytest.mark.parametrize(
    ("suffix", "flags"),
    [("ts", H264), ("avi", "-c:v mjpeg"), ("webm", "-c:v libvpx"), ("mkv", "-c:v mpeg2video")],
)
def test_a_change_of_size_names_both_and_stretches_nothing(ffmpeg, tmp_path, suffix, flags):
    ffmpeg(f"a.{suffix}", flags)
    ffmpeg(f"b.{suffix}", f"-vf crop=128:120 {flags}")
    (tmp_path / "list").write_text(f"file a.{suffix}\nfile b.{suffix}")
    frames, cause = outcome(ffmpeg(f"both.{suffix}", "-c copy", "-f concat -i list"))
    assert "from 160x120 to 128x120" in cause and 48 <= len(frames) <= 50


@pytest.mark.parametrize(
    ("name", "flags", "cause"),
    [
        ("a.mp4", H264, "lacks its index"),
        ("a.mp4", f"{H264} -movflags faststart", "breaks off after"),
        ("a.mkv", H264, "breaks off after"),
        ("a.avi", "-c:v mjpeg", "breaks off after"),
    ],
)
def test_half_a_file_gives_the_cause(ffmpeg, capfd, name, flags, cause):
    path = ffmpeg(name, flags)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    assert cause in outcome(path)[1] and not any(capfd.readouterr())


@pytest.mark.parametrize(
    ("name", "flags", "said"),
    [
        ("a.mp4", H264, "is damaged from second"),
        ("a.avi", "-c:v mjpeg", "of its 6.0 seconds"),
        ("a.ts", H264, "has no frames from second"),
    ],
)
def test_a_damaged_stretch_is_named_after_the_frames_around_it(ffmpeg, caplog, name, flags, said):
    path = ffmpeg(name, flags, "-f lavfi -i testsrc=160x120:25:d=6")
    data = bytearray(path.read_bytes())
    third = len(data) // 3
    data[third : 2 * third] = bytes(third)
    path.write_bytes(data)
    frames, cause = outcome(path)
    assert said in (cause or caplog.text) and len(frames) > 80


@pytest.mark.skipif(sys.platform != "linux", reason="Other systems allow no such name.")
def test_a_name_that_is_not_utf_8_is_written_and_read(tmp_path):
    with videos.writer(path := tmp_path / os.fsdecode(b"caf\xe9") / "a.mp4", 25) as write:
        write(np.zeros((48, 64), np.uint8))
    assert videos.frame_at(path, 0).picture.size == (64, 48)


def test_what_holds_no_video_gives_the_cause(ffmpeg, tmp_path):
    (tmp_path / "empty.mp4").touch()
    (tmp_path / "page.mp4").write_text("<html>Not found</html>")
    (tmp_path / "sdp.mp4").write_text("v=0\nc=IN IP4 127.0.0.1\n")
    for path, cause in {
        tmp_path / "sdp.mp4": "describes a stream",
        tmp_path / "absent.mp4": "no such file",
        tmp_path / "empty.mp4": "is empty",
        tmp_path / "page.mp4": "not a video",
        ffmpeg("sound.mp4", "", "-f lavfi -i sine=d=1"): "holds no video",
    }.items():
        assert cause in outcome(path)[1]


@pytest.mark.parametrize("name", ["out.mp4", "out.AVI"])
def test_a_written_video_reads_back_and_appears_only_when_whole(tmp_path, name):
    with videos.writer(tmp_path / name, 12.5) as write:
        for level in range(0, 200, 20):
            write(np.full((48, 64), level, np.uint8))
        assert not (tmp_path / name).exists()
    frames, cause = outcome(tmp_path / name)
    assert not cause and videos.rate(tmp_path / name) == 12.5
    assert [f.pixels.mean() for f in frames] == pytest.approx(range(0, 200, 20), abs=5)
    assert [path.name for path in tmp_path.iterdir()] == [name]
    with pytest.raises(DataError, match="end its name in"), videos.writer(tmp_path / "a.gif", 25):
        pass
