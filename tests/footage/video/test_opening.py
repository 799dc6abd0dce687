import os
import pickle
import struct

import cv2
import numpy as np
import pytest
import tifffile
from numpy.testing import assert_array_equal

from dragonfly_env import InputError
from dragonfly_env.video import open_video
from dragonfly_env.video.movie import Movie


def gray(rgb):
    return np.array([cv2.cvtColor(frame[..., ::-1].copy(), cv2.COLOR_BGR2GRAY) for frame in rgb])


def write_images(folder, frames, pattern="frame {}.png"):
    folder.mkdir(exist_ok=True, parents=True)
    for number, frame in enumerate(frames, 1):
        stored = frame[..., [2, 1, 0, 3][: frame.shape[2]]] if frame.ndim == 3 else frame
        (folder / pattern.format(number)).write_bytes(cv2.imencode(".png", stored)[1])
    return folder


def write_as(kind, path, frames):
    if kind == "images":
        return write_images(path, frames)
    with path.open("wb") as stream:
        if kind == "npy":
            np.save(stream, frames)
        else:
            photometric = "rgb" if frames.ndim == 4 else "minisblack"
            tifffile.imwrite(stream, frames, photometric=photometric, compression="lzw")
    return path


KINDS = pytest.mark.parametrize("kind", ["images", "npy", "tiff"])


def test_a_video_file_gives_its_frames_in_gray_and_in_color(write_movie, rgb, tmp_path):
    clip = open_video(write_movie(rgb, fps=25).rename(tmp_path / "蜻蛉 é 100%d.avi"))
    assert (clip.shape, clip.fps) == ((12, 48, 64), 25)
    assert_array_equal(clip.load(), gray(rgb))
    assert_array_equal(list(clip.stream(color=True, start=5)), rgb[5:])


@KINDS
@pytest.mark.parametrize("channels", ["gray", "rgb", "rgba"])
def test_stills_and_stacks_give_their_frames(kind, channels, rgb, tmp_path):
    frames = {"gray": gray(rgb), "rgb": rgb, "rgba": np.insert(rgb, 3, 255, axis=3)}[channels]
    clip = open_video(write_as(kind, tmp_path / "蜻蛉", frames))
    assert_array_equal(list(clip.stream()), gray(rgb))
    color = np.stack([frames] * 3, axis=-1) if channels == "gray" else rgb
    assert_array_equal(list(clip.stream(color=True)), color)


@KINDS
@pytest.mark.parametrize("bits", [12, 16])
def test_deep_frames_share_one_scale_that_fits_their_bits(kind, bits, tmp_path):
    frames = np.full((2, 8, 8), 2**bits // 5, np.uint16)
    frames[1, 0, 0] = 2**bits - 1
    loaded = np.array(list(open_video(write_as(kind, tmp_path / "deep", frames)).stream()))
    assert np.unique(loaded).tolist() == [51, 255]


def test_twelve_bits_in_a_sixteen_bit_video_file_are_not_left_dark(tmp_path):
    settings = [cv2.VIDEOWRITER_PROP_DEPTH, cv2.CV_16U, cv2.VIDEOWRITER_PROP_IS_COLOR, 0]
    path, codec = tmp_path / "deep.avi", cv2.VideoWriter.fourcc(*"FFV1")
    writer = cv2.VideoWriter(str(path), cv2.CAP_FFMPEG, codec, 30, (32, 16), settings)
    for value in (819, 4095):
        writer.write(np.full((16, 32), value, np.uint16))
    writer.release()
    assert open_video(path).load()[:, 5, 20].tolist() == [51, 255]


def test_deep_frames_of_little_contrast_are_stretched_past_a_hot_pixel(tmp_path):
    frames = np.broadcast_to(np.repeat([29_300, 29_400, 29_800], 4), (2, 8, 12)).astype(np.uint16)
    frames[1, 4, 5] = 65_535
    np.save(tmp_path / "thermal.npy", frames)
    assert open_video(tmp_path / "thermal.npy").load()[0, 0, ::4].tolist() == [0, 51, 255]


@pytest.mark.parametrize(
    "stems",
    [
        ["t_0.0", "t_0.125", "t_0.25", "t_0.5", "t_1.0", "t_10.0"],
        ["1700000000.00000005", "1700000000.0000001", "1700000000.1"],
        ["take1.8", "take1.9", "take1.10", "take1.11"],
    ],
)
def test_images_go_in_the_order_of_their_times_or_counts(stems, tmp_path):
    for place, stem in enumerate(stems):
        cv2.imwrite(str(tmp_path / f"{stem}.png"), np.full((4, 4), place, np.uint8))
    assert open_video(tmp_path).load()[:, 0, 0].tolist() == list(range(len(stems)))


def test_floats_from_0_to_1_span_the_range(tmp_path):
    np.save(tmp_path / "a.npy", np.broadcast_to([0, 0.2, 0.4, np.nan, 1], (2, 5, 5)))
    assert open_video(tmp_path / "a.npy").load()[1, 0].tolist() == [0, 51, 102, 0, 255]


def test_a_phone_video_is_turned_upright(write_movie):
    frames = np.zeros((3, 48, 64, 3), np.uint8)
    frames[:, :16, :16] = 255
    path = write_movie(frames, "phone.mp4", "mp4v")
    content = bytearray(path.read_bytes())
    matrix = content.index(b"tkhd") + 44
    content[matrix : matrix + 20] = struct.pack(">5i", 0, 1 << 16, 0, -1 << 16, 0)
    path.write_bytes(content)
    frame = open_video(path).load()[0]
    assert frame.shape == (64, 48)
    assert frame[:12, -12:].min() > 200


def test_a_cut_avi_says_how_far_it_decoded(write_movie, rgb):
    path = write_movie(rgb, codec="MJPG")
    os.truncate(path, path.stat().st_size // 2)
    clip = open_video(path)
    assert 0 < len(clip.load()) < 12
    assert f"frame {clip.shape[0] - 1}, though its header promises 12" in clip.source.damage


def test_a_cut_mp4_says_that_it_has_no_index(write_movie, rgb):
    path = write_movie(rgb, "clip.mp4", "mp4v")
    os.truncate(path, path.stat().st_size // 2)
    with pytest.raises(InputError, match="no index"):
        open_video(path)


@pytest.mark.parametrize("has_one_page", [False, True])
def test_an_imagej_stack_whole_and_cut(has_one_page, rgb, tmp_path):
    path, metadata = tmp_path / "stack.tif", {"axes": "TYX", "finterval": 0.25}
    tifffile.imwrite(path, gray(rgb), imagej=True, truncate=has_one_page, metadata=metadata)
    clip = open_video(path)
    assert_array_equal(list(clip.stream()), gray(rgb))
    assert clip.fps == 4
    os.truncate(path, int(7.5 * 48 * 64))
    clip = open_video(path)
    assert_array_equal(list(clip.stream()), gray(rgb)[:7])
    assert "promises 12" in clip.source.damage


@pytest.mark.parametrize("imagej", [False, True])
def test_a_hyperstack_is_refused(imagej, tmp_path):
    stack = np.zeros((5, 2, 8, 8), np.uint8)
    tifffile.imwrite(tmp_path / "a.tif", stack, imagej=imagej, metadata={"axes": "TCYX"})
    with pytest.raises(InputError, match="hyperstack"):
        open_video(tmp_path / "a.tif")


def test_stray_files_in_a_folder_are_ignored(rgb, tmp_path):
    folder = write_images(tmp_path / "img", rgb)
    for name in ("Thumbs.db", "._frame 1.png", "groundtruth.txt", "preview.png"):
        (folder / name).write_text("stray")
    for clip in (open_video(folder), open_video(tmp_path)):
        assert_array_equal(list(clip.stream(color=True)), rgb)
        assert "preview.png" in clip.source.notes[0]


def test_a_folder_with_an_image_missing_says_so(rgb, tmp_path):
    (write_images(tmp_path, rgb) / "frame 5.png").unlink()
    assert "skip some after frame 4.png" in open_video(tmp_path).source.damage


def test_a_folder_of_two_series_is_refused(rgb, tmp_path):
    write_images(write_images(tmp_path, rgb), rgb, "mask {}.png")
    with pytest.raises(InputError, match="more than one series"):
        open_video(tmp_path)


def test_an_image_of_another_size_is_named(rgb, tmp_path):
    with pytest.raises(InputError, match=r"frame 2.png is 64×40"):
        open_video(write_images(tmp_path, [rgb[0], rgb[1, :40]])).load()


def test_a_photograph_is_one_frame(rgb, tmp_path):
    path = write_images(tmp_path, rgb[:1]) / "frame 1.png"
    assert open_video(path).shape == (1, 48, 64)
    assert_array_equal(open_video(path).load(color=True), rgb[:1])


@pytest.mark.parametrize("name", ["a.mp4", "a.txt", "a.png", "a.tif", "a.npy"])
@pytest.mark.parametrize("content", [b"", b"10,20,5,5\n" * 200, b"II*\0junk", b"\x93NUMPYjunk"])
def test_a_file_that_is_no_video_is_refused(name, content, save):
    with pytest.raises(InputError, match=name):
        open_video(save(content, name))


def test_an_array_of_objects_is_not_unpickled(tmp_path):
    np.save(tmp_path / "a.npy", np.empty((2, 8, 8), object), allow_pickle=True)
    with pytest.raises(InputError, match="objects"):
        open_video(tmp_path / "a.npy")


def test_the_key_follows_the_content_and_not_the_name(write_movie, rgb, tmp_path):
    path = write_movie(rgb)
    key = open_video(path).key
    assert open_video(path.rename(tmp_path / "other.avi")).key == key
    assert open_video(write_movie(rgb[::-1])).key != key


def test_a_clip_survives_pickling_a_new_folder_and_a_touch(write_movie, rgb, tmp_path, monkeypatch):
    path = write_movie(rgb)
    monkeypatch.chdir(tmp_path)
    clip = pickle.loads(pickle.dumps(open_video(path.name)))
    monkeypatch.chdir(tmp_path.parent)
    os.utime(path, (0, 0))
    assert_array_equal(list(clip.stream(color=True)), rgb)


def test_a_clip_says_that_its_file_changed_or_vanished(write_movie, rgb):
    path = write_movie(rgb)
    clip = open_video(path)
    write_movie(rgb[:9])
    with pytest.raises(InputError, match="has changed since it was loaded"):
        next(clip.stream())
    assert open_video(path).shape[0] == 9
    path.unlink()
    with pytest.raises(InputError, match="can't be read now"):
        next(clip.stream())


def test_frames_are_counted_once(write_movie, rgb, monkeypatch):
    path = write_movie(rgb)
    open_video(path)
    monkeypatch.setattr(Movie, "survey", lambda self: pytest.fail("decoded again"))
    assert open_video(path).shape[0] == 12
