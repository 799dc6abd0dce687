"""Data sets that keep their frames and their tracks in sister folders."""

import cv2
import numpy as np
import pytest

from dragonfly_env import FootageWarning, InputError, load_tasks

BOX = "{x},{y},10,10"


@pytest.fixture
def write(tmp_path):
    """Writes 12 frames of one gray and a track at that y, each if its place is given."""

    def write(frames, track, y, row=BOX):
        if frames:
            (tmp_path / frames).mkdir(parents=True)
            for number in range(12):
                cv2.imwrite(tmp_path / frames / f"{number}.png", np.full((60, 80), y, np.uint8))
        if track:
            (tmp_path / track).parent.mkdir(parents=True, exist_ok=True)
            rows = [row.format(frame=i + 1, x=30 + 2 * i, y=y - 5) for i in range(12)]
            (tmp_path / track).write_text("\n".join(rows))

    return write


def found(tasks):
    """Each task's clip, which must have got the track that was written with its frames."""
    for task in tasks:
        assert task.targets.tolist() == [[35 + 2 * i, task.frames[0, 0, 0]] for i in range(12)]
    return [task.clip for task in tasks]


@pytest.mark.parametrize(
    ("frames", "track", "row"),
    [
        ("data_seq/UAV123/{}", "anno/UAV123/{}.txt", BOX),
        ("sequences/{}", "annotations/{}.txt", "{frame},0,{x},{y},10,10,1,4,0,0"),
        ("frames/{}", "anno/{}.txt", BOX),
        ("train/{}/img1", "labels/train/{}/gt/gt.txt", "{frame},1,{x},{y},10,10,1,1,1"),
        ("videos/day 1/{}", "labels/{}_boxes.csv", BOX),
    ],
    ids=["UAV123", "VisDrone", "TrackingNet", "MOT17Labels", "flat"],
)
def test_tracks_are_paired_by_name(frames, track, row, write, tmp_path):
    names = ["-3Tf_2", "-3Tf_10", "car1", "car1_s"]
    for number, name in enumerate(names):
        write(frames.format(name), track.format(name), 20 + number, row)
    with pytest.raises(InputError, match="give it as tracks="):
        load_tasks(tmp_path)
    tracks = tmp_path / track.partition("/")[0]
    tasks = load_tasks(tmp_path, tracks=tracks, frame_stride=1)
    assert found(tasks) == [frames.format(name).removesuffix("/img1") for name in names]
    assert load_tasks(tmp_path / frames.partition("/")[0], tracks=tracks, frame_stride=1) == tasks


def test_uav123s_attributes_and_parts_are_not_taken_for_a_sequences_track(write, tmp_path):
    write("frames/bike1", "anno/bike1.txt", 20)
    write(None, "anno/att/bike1.txt", 40)
    write("frames/bird1", "anno/bird1_2.txt", 30)
    skipped = r"Skipped 2 .*\n  bird1: no track file in .*\n  bird1_2.txt: it is a track[^\n]*$"
    with pytest.warns(FootageWarning, match=skipped):
        tasks = load_tasks(tmp_path / "frames", tracks=tmp_path / "anno", frame_stride=1)
    assert found(tasks) == ["bike1"]


def test_folders_tell_videos_of_one_name_apart_or_they_are_skipped(write, tmp_path):
    write("frames/test/a", "anno/test/a.txt", 20)
    write("frames/train/a", "anno/train/a.txt", 21)
    write("frames/test/b", "anno/b.txt", 22)
    write("frames/train/b", None, 23)
    write("frames/train/c", "anno/test/c.txt", 24)
    with pytest.warns(FootageWarning, match=r"(?s)several videos \(test/b, train/b\).*test/c.txt"):
        tasks = load_tasks(tmp_path / "frames", tracks=tmp_path / "anno", frame_stride=1)
    assert found(tasks) == ["test/a", "train/a"]


def test_tracks_must_be_a_folder(write, tmp_path):
    write("frames/a", "a.txt", 20)
    with pytest.raises(InputError, match=r"tracks .*a.txt is a file"):
        load_tasks(tmp_path, tracks=tmp_path / "a.txt")
    with pytest.raises(InputError, match=r"tracks .*anno doesn't exist"):
        load_tasks(tmp_path, tracks=tmp_path / "anno")


def test_a_folder_of_videos_is_no_sequence_whatever_its_name_or_its_pictures(write, tmp_path):
    write("train/img", "train.txt", 20)
    for name, y in (("train/a", 21), ("color/b", 22)):
        write(None, f"{name}.txt", y)
        codec = cv2.VideoWriter.fourcc(*"FFV1")
        video = cv2.VideoWriter(tmp_path / f"{name}.avi", codec, 30, (80, 60))
        for _ in range(12):
            video.write(np.full((60, 80, 3), y, np.uint8))
        video.release()
    with pytest.warns(FootageWarning, match=r"train\.txt: it is a track"):
        assert found(load_tasks(tmp_path, frame_stride=1)) == ["color/b", "train/a"]


def test_a_sequence_with_a_folder_of_images_may_have_its_track_beside_it(write, tmp_path):
    write("bee/img", "bee.txt", 20)
    write("bee/depth", "bee/depth.txt", 30)
    assert found(load_tasks(tmp_path, strict=True, frame_stride=1)) == ["bee"]
