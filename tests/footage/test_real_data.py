"""Every real clip and sample, against values that are read here with no help from the readers."""

import csv
import re

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from dragonfly_env import InputError, load_task
from dragonfly_env.footage.tracks import read_track

CLIPS = {"drone_045": 323, "drone_027": 307, "bird_025": 319, "bird_004": 315, "bird_001": 305}


def centers(boxes):
    return boxes[:, :2] + boxes[:, 2:] / 2


@pytest.mark.filterwarnings("ignore::dragonfly_env.footage.GapWarning")
@pytest.mark.parametrize("name", CLIPS)
@pytest.mark.slow
def test_a_clip_with_boxes(name, data):
    video, track = data / f"clips/{name}.mp4", data / f"clips/{name}.txt"
    jumps = {"allow_jumps": True, "max_gap": 4} if name in ("bird_001", "bird_004") else {}
    task = load_task(video, track, **jumps)
    expected = np.floor(centers(np.loadtxt(track, delimiter=",")) + 0.5)
    is_known = ~np.isnan(expected[:, 0])
    assert task.footage.shape == (CLIPS[name], 512, 640)
    assert_array_equal(task.targets[is_known], expected[is_known])


@pytest.mark.parametrize(("name", "stop", "first"), [("bird_004", 142, 146), ("bird_001", 54, 54)])
@pytest.mark.slow
def test_a_real_clip_is_not_played_across_a_jump(name, stop, first, data):
    files = data / f"clips/{name}.mp4", data / f"clips/{name}.txt"
    with pytest.raises(InputError, match=rf"stop_frame={stop}\).*first_frame={first}\)"):
        load_task(*files)
    assert load_task(*files, stop_frame=stop).frame_numbers[-1] == stop - 1
    assert load_task(*files, first_frame=first).frame_numbers[0] == first


@pytest.mark.parametrize("suffix", ["csv", "h5"])
@pytest.mark.slow
def test_the_mouse(suffix, data):
    table = np.loadtxt(data / "clips/mouse.csv", delimiter=",", skiprows=3)
    for i, part in enumerate(["snout", "leftear", "rightear", "tailbase"]):
        task = load_task(data / "clips/mouse.mp4", data / f"clips/mouse.{suffix}", select=part)
        assert task.footage.shape == (2330, 480, 640)
        assert_array_equal(task.targets, np.floor(table[:, 1 + 3 * i : 3 + 3 * i] + 0.5))


def test_lasot(data):
    path = data / "tracks/lasot_groundtruth.txt"
    assert_array_equal(read_track(path).track.points, centers(np.loadtxt(path, delimiter=",")))


def test_vot(data):
    path = data / "tracks/vot_groundtruth.txt"
    corners = np.loadtxt(path, delimiter=",").reshape(-1, 4, 2)
    assert_allclose(read_track(path).track.points, corners.mean(axis=1), atol=0.1)


def test_mot(data):
    path = data / "tracks/mot_gt.txt"
    table = np.loadtxt(path, delimiter=",")
    for owner in range(1, 9):
        rows, track = table[table[:, 1] == owner], read_track(path, select=owner).track
        assert_array_equal(track.frames, rows[:, 0] - 1)
        assert_array_equal(track.points, centers(rows[:, 2:6]))


def test_deeplabcut_labels(data):
    path = data / "tracks/deeplabcut_labels.csv"
    track = read_track(path, select="tailbase").track
    assert_array_equal(track.frames, range(116))
    assert_array_equal(track.points, np.loadtxt(path, delimiter=",", skiprows=3, usecols=(7, 8)))


def test_dltdv(data):
    path = data / "tracks/dltdv_xypts.csv"
    track = read_track(path, select="pt3_cam1").track
    assert_array_equal(track.points, np.loadtxt(path, delimiter=",", skiprows=1)[:, 4:])
    assert list(track.questions) == ["y_axis"]


def test_sleap(data):
    reading = read_track(data / "tracks/sleap_analysis.csv", select="B")
    assert (reading.objects, reading.track.frames.tolist()) == (("A", "B"), [0])
    assert_allclose(reading.track.points, [[278.635, 203.366]], atol=1e-3)


def test_trackmate(data):
    path = data / "tracks/trackmate_spots.csv"
    with path.open(encoding="utf-8") as stream:
        rows = [row for row in csv.DictReader(stream) if row["TRACK_ID"] == "1"]
    track = read_track(path, select=1).track
    assert track.frames.tolist() == [int(row["FRAME"]) for row in rows]
    assert track.points.tolist() == [[float(r["POSITION_X"]), float(r["POSITION_Y"])] for r in rows]
    assert not track.questions


def test_cvat(data, blank_video):
    path = data / "tracks/cvat_video.xml"
    corners = re.findall(r'xtl="(.*?)" ytl="(.*?)" xbr="(.*?)" ybr="(.*?)"', path.read_text())
    track = read_track(path, select=1).track
    assert_array_equal(track.frames, range(21))
    assert_array_equal(track.points, np.array(corners[21:42], float).reshape(-1, 2, 2).mean(axis=1))
    # The boxes were scaled up after export, and don't fit the size that the file states.
    with pytest.raises(InputError, match="another resolution"):
        load_task(blank_video(21, 1824, 1026), path, select=1)
