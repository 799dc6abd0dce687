"""Videos that have lost frames, are mirrored, deep or large, against FFmpeg's own encoder."""

import os
import random
import struct
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import cv2
import imageio_ffmpeg
import numpy as np
import pytest
import tifffile
from numpy.testing import assert_allclose, assert_array_equal

from dragonfly_env import InputError, load_task
from dragonfly_env.video import clip, movie, open_video, source

H264 = ["-c:v", "libx264", "-preset", "veryfast", "-pix_fmt", "yuv420p", "-g", "12"]
CODECS = {
    "mkv": H264,
    "ts": H264,
    "mp4": H264,
    "webm": ["-c:v", "libvpx", "-g", "12", "-b:v", "500k", "-deadline", "realtime"],
    "avi": ["-c:v", "mjpeg"],
}
COUNT = 120


def ffmpeg(*arguments, content=b""):
    command = [imageio_ffmpeg.get_ffmpeg_exe(), "-y", "-v", "error", *arguments]
    return subprocess.run(command, input=content, capture_output=True, check=True).stdout


def encode(path, frames, *options):
    pixels = "gray" if frames.dtype == np.uint8 else "gray16le"
    raw = ["-f", "rawvideo", "-pix_fmt", pixels, "-s", "64x48", "-r", "30", "-i", "-"]
    ffmpeg(*raw, "-threads", "1", *options, path, content=frames.tobytes())
    return path


@pytest.fixture
def numbered():
    """Frames of noise whose top rows are as bright as twice their number."""
    frames = np.random.default_rng(0).integers(0, 60, (COUNT, 48, 64), np.uint8)
    frames[:, :16] = 2 * np.arange(COUNT)[:, np.newaxis, np.newaxis]
    return frames


def zero_the_middle(path):
    content = bytearray(path.read_bytes())
    start, length = len(content) // 2, len(content) * 3 // 100
    content[start : start + length] = bytes(length)
    path.write_bytes(content)
    return path


def rows(count):
    return "frame,x,y\n" + "".join(f"{frame},30,20\n" for frame in range(count))


@pytest.mark.parametrize("kind", CODECS)
@pytest.mark.slow
def test_lost_frames_are_found_with_their_place(kind, numbered, save, tmp_path):
    video = zero_the_middle(encode(tmp_path / f"a.{kind}", numbered, *CODECS[kind]))
    opened = open_video(video)
    shown = np.median(opened.load()[:, :8], axis=(1, 2)) / 2
    first_wrong = np.flatnonzero(np.r_[np.abs(shown - np.arange(len(shown))) > 1.5, True])[0]
    place = opened.source.first_lost
    assert abs(place - first_wrong) <= 2

    with pytest.raises(InputError, match=f"at frame {place}"):
        load_task(video, save(rows(COUNT)))
    with pytest.raises(InputError, match=f"at frame {place}.*stop_frame={place}"):
        load_task(video, save(rows(COUNT)), frame_offset=0)
    assert (
        len(load_task(video, save(rows(COUNT)), frame_offset=0, stop_frame=place).targets) == place
    )
    # A track of this very length was made on the frames that are left.
    load_task(video, save(rows(len(shown))))


@pytest.mark.parametrize("kind", ["mkv", "mp4"])
@pytest.mark.slow
def test_a_rate_that_varies_is_no_loss(kind, numbered, save, tmp_path):
    thinned = ["-vf", "select='lt(n,60)+not(mod(n,3))'", "-fps_mode", "passthrough"]
    video = encode(tmp_path / f"a.{kind}", numbered, *thinned, *H264)
    assert len(load_task(video, save(rows(75))).targets) == 75
    assert_allclose(open_video(video).source.times[[30, 70]], [1, 3], atol=0.002)


def test_a_track_across_a_missing_image_is_refused_and_each_way_out_works(rgb, save, tmp_path):
    (folder := tmp_path / "images").mkdir()
    for number in {*range(12)} - {5}:
        cv2.imwrite(str(folder / f"{number}.png"), rgb[number])
    with pytest.raises(InputError, match=r"skip some after 4\.png.*stop_frame=5.*frame 10"):
        load_task(folder, save(rows(9)))
    assert len(load_task(folder, save(rows(9)), stop_frame=5, frame_offset=0).targets) == 5
    assert len(load_task(folder, save(rows(9) + "10,,\n")).targets) == 9


def test_an_opencv_without_ffmpeg_uses_its_own_decoder(write_movie, rgb, monkeypatch):
    path, capture = write_movie(rgb // 64 + 100, codec="MJPG"), cv2.VideoCapture
    expected = open_video(path)
    frames = expected.load()

    def without_ffmpeg(name, backend, settings):
        return capture() if backend == cv2.CAP_FFMPEG else capture(name, cv2.CAP_OPENCV_MJPEG)

    monkeypatch.setattr(cv2, "VideoCapture", without_ffmpeg)
    monkeypatch.setattr(cv2.videoio_registry, "hasBackend", lambda backend: False)
    opened = open_video(path.rename(path.with_name("mac.avi")))
    assert opened.key == expected.key
    assert_allclose(list(opened.stream()), frames.astype(int), atol=3)


@pytest.mark.slow
def test_a_compressed_tiff_names_the_extra_that_it_needs(numbered, tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", numbered[:5], compression="lzw")
    code = (
        "import sys; sys.modules['imagecodecs'] = None\n"
        "from dragonfly_env.video import open_video; open_video(sys.argv[1])"
    )
    run = subprocess.run([sys.executable, "-c", code, tmp_path / "a.tif"], capture_output=True)
    assert b"dragonfly-env[tiff]" in run.stderr.splitlines()[-1]


@pytest.mark.parametrize("matrix", [(-1, 0, 0, 1), (1, 0, 0, -1), (0, 1, 1, 0), (0, -1, -1, 0)])
def test_a_mirrored_video_is_shown_as_ffmpeg_shows_it(matrix, tmp_path):
    frames = np.zeros((2, 48, 64), np.uint8)
    frames[:, :16, :32] = 255
    content = bytearray(encode(path := tmp_path / "phone.mp4", frames, *H264).read_bytes())
    a, b, c, d = (sign << 16 for sign in matrix)
    start = content.index(b"tkhd") + 44
    content[start : start + 20] = struct.pack(">5i", a, b, 0, c, d)
    path.write_bytes(content)
    shown = np.frombuffer(ffmpeg("-i", path, "-f", "rawvideo", "-pix_fmt", "gray", "-"), np.uint8)
    assert_array_equal(open_video(path).load().ravel() > 128, shown > 128)
    assert open_video(path).shape[1:] == ((48, 64) if a else (64, 48))


@pytest.mark.parametrize(
    "codec", [["png"], ["rawvideo", "-pix_fmt", "gray16be"], ["png", "-pix_fmt", "rgb48be"]]
)
def test_ten_bits_in_a_sixteen_bit_mov_span_the_gray_scale(codec, tmp_path):
    frames = np.broadcast_to(np.linspace(0, 1023, 64).astype("<u2"), (3, 48, 64))
    opened = open_video(encode(tmp_path / "deep.mov", frames, "-c:v", *codec))
    assert_allclose(opened.load(), frames / 1023 * 255, atol=1.5)


def test_a_tiff_with_one_page_for_all_frames(numbered, tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", numbered[:24], truncate=True)
    assert_array_equal(open_video(tmp_path / "a.tif").load(), numbered[:24])


def test_an_ome_tiff_of_two_recordings_is_refused_but_not_one_of_single_frames(numbered, tmp_path):
    for name, series in {"two": [numbered[:6], numbered[6:12]], "single": numbered[:6]}.items():
        with tifffile.TiffWriter(tmp_path / f"{name}.ome.tif", ome=True) as writer:
            for frames in series:
                writer.write(frames)
    with pytest.raises(InputError, match="2 series"):
        open_video(tmp_path / "two.ome.tif")
    assert_array_equal(open_video(tmp_path / "single.ome.tif").load(), numbered[:6])


@pytest.fixture
def all_is_large(monkeypatch, tmp_path):
    monkeypatch.setattr(source, "LARGE_PIXELS", 0)
    monkeypatch.setenv("DRAGONFLY_CACHE", str(tmp_path / "cache"))


@pytest.mark.usefixtures("all_is_large")
def test_a_large_video_is_refused_with_few_frames_decoded(numbered, save, tmp_path, monkeypatch):
    decoded, grab_all = [], movie._grab_all

    def counting(capture):
        for time in grab_all(capture):
            decoded.extend([time] * (capture.get(cv2.CAP_PROP_FORMAT) != -1))
            yield time

    monkeypatch.setattr(movie, "_grab_all", counting)
    task = load_task(encode(tmp_path / "a.mp4", numbered, *H264), save(rows(COUNT)), max_bytes=9999)
    with pytest.raises(InputError, match="max_bytes"):
        _ = task.frames
    assert 0 < len(decoded) < 12
    shown = [np.median(frame[:8]) / 2 for frame in task.footage.stream()]
    assert_allclose(shown, range(COUNT), atol=1)


@pytest.mark.usefixtures("all_is_large")
def test_a_large_video_that_was_trimmed_counts_only_the_frames_that_show(numbered, tmp_path):
    whole = encode(tmp_path / "a.mp4", numbered, *H264)
    # Copying from the middle of a group of pictures keeps packets that are never shown.
    ffmpeg("-ss", "0.5", "-i", whole, "-c", "copy", tmp_path / "trimmed.mp4")
    assert len(open_video(tmp_path / "trimmed.mp4").load()) == COUNT - 15


@pytest.mark.usefixtures("all_is_large")
def test_a_large_deep_stack_is_scaled_only_when_read_and_by_any_thread(tmp_path):
    np.save(tmp_path / "a.npy", np.full((4, 8, 8), [819] * 7 + [4095], np.uint16))
    opened = open_video(tmp_path / "a.npy")
    assert "levels" not in vars(opened.source)
    with ThreadPoolExecutor(4) as pool:
        firsts = pool.map(lambda start: next(opened.stream(start=start))[0, 0], range(4))
    assert list(firsts) == [51] * 4


@pytest.mark.slow
def test_a_known_video_is_opened_with_no_decoding(numbered, tmp_path, monkeypatch):
    video = zero_the_middle(encode(tmp_path / "a.mkv", numbered, *H264))
    before = vars(open_video(video).source)
    clip._survey.cache_clear()
    monkeypatch.setattr(cv2, "VideoCapture", lambda *_: pytest.fail("decoded again"))
    np.testing.assert_equal(vars(open_video(video).source), before)


@pytest.mark.skipif(sys.platform != "linux", reason="other systems forbid these names")
@pytest.mark.parametrize("stem", [os.fsdecode(b"caf\xe9"), "2026-12-26T09:00", "pipe:0"])
def test_any_file_name_opens(stem, write_movie, rgb, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_movie(rgb[:2]).rename(f"{stem}.avi")
    (tmp_path / f"{stem}.png").write_bytes(cv2.imencode(".png", rgb[0, ..., ::-1])[1])
    tifffile.imwrite(tmp_path / f"{stem}.tif", rgb[:2])
    for suffix in ("avi", "png", "tif"):
        assert_array_equal(next(open_video(f"{stem}.{suffix}").stream(color=True)), rgb[0])


@pytest.mark.parametrize("name", ["a.mp4", "a.avi", "a.tif", "a.npy"])
@pytest.mark.slow
def test_damage_to_a_video_raises_only_input_errors(name, numbered, tmp_path):
    path, frames, rng = tmp_path / name, numbered[:5], random.Random(name)
    if name in ("a.tif", "a.npy"):
        (tifffile.imwrite if name == "a.tif" else np.save)(path, frames[:, :8, :8])
    else:
        encode(path, frames, *CODECS[name[2:]])
    whole, refusals = path.read_bytes(), 0
    for trial in range(30):
        content = bytearray(whole[: rng.choice([None, None, rng.randrange(len(whole))])])
        for _ in range(3 * bool(content)):
            content[rng.randrange(-200, 200) % len(content)] = rng.randrange(256)
        (damaged := tmp_path / f"{trial}{name}").write_bytes(content)
        try:
            opened = open_video(damaged)
            assert {frame.shape for frame in opened.stream()} == {opened.shape[1:]}
        except InputError:
            refusals += 1
    assert refusals
