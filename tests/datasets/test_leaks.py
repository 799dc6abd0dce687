"""Copies, shared footage and files that only look like a clip's."""

import shutil

import cv2
import numpy as np
import pytest

from agents.bench import clip_tasks, sweep
from agents.cli import main
from agents.probe import split_by_clip
from dragonfly_env import FootageWarning, InputError, load_tasks

PLAIN = {"frame_stride": 1, "region_size": 10}


def pictures(seed, count=12):
    """Frames of 80×60 with broad patches, which survive compression."""
    coarse = np.random.default_rng(seed).integers(0, 256, (count, 3, 4), np.uint8)
    return np.array([cv2.resize(frame, (80, 60)) for frame in coarse])


def write_track(path, y, count=12):
    path.write_text("x,y\n" + "".join(f"{20 + 2 * i},{y}\n" for i in range(count)))


def write_clip(path, seed, y=30):
    path.parent.mkdir(exist_ok=True)
    np.save(path.with_suffix(".npy"), pictures(seed))
    write_track(path.with_suffix(".csv"), y)


def write_sequence(folder, frames, y=30):
    (folder / "img1").mkdir(parents=True)
    for number, frame in enumerate(frames, 1):
        cv2.imwrite(folder / f"img1/{number:06}.png", frame)
    (folder / "gt").mkdir()
    rows = [f"{i + 1},1,{15 + 2 * i},{y - 5},10,10,1,1,1\n" for i in range(len(frames))]
    (folder / "gt/gt.txt").write_text("".join(rows))


def load(folder, **options):
    """The tasks, and the lines of the one warning."""
    with pytest.warns(FootageWarning) as caught:
        tasks = load_tasks(folder, **PLAIN, **options)
    [warning] = caught
    return tasks, [line.strip() for line in str(warning.message).splitlines()]


def test_a_sequence_that_ships_three_times_is_used_once(tmp_path):
    for number in (2, 4, 5):
        for detector in ("DPM", "FRCNN", "SDP"):
            write_sequence(tmp_path / f"MOT17-0{number}-{detector}", pictures(number))
    tasks, lines = load(tmp_path, strict=True)
    assert [task.clip for task in tasks] == ["MOT17-02-DPM", "MOT17-04-DPM", "MOT17-05-DPM"]
    assert len(lines) == 7
    assert "MOT17-04-SDP: a copy of MOT17-04-DPM, so it was left out" in lines
    train, test = split_by_clip(tasks)
    assert (len(set(train) - set(test)), len(set(test) - set(train))) == (2, 1)


def test_a_copied_file_and_a_linked_folder_are_copies(tmp_path):
    write_clip(tmp_path / "day1/bee", 0)
    write_clip(tmp_path / "day1/bee copy", 0)
    write_clip(tmp_path / "day1/moth", 1)
    (tmp_path / "latest").symlink_to(tmp_path / "day1")
    tasks, lines = load(tmp_path)
    assert [task.clip for task in tasks] == ["day1/bee", "day1/moth"]
    assert [line.partition(",")[0] for line in lines[1:]] == [
        "day1/bee copy: a copy of day1/bee",
        "latest/bee: a copy of day1/bee",
        "latest/bee copy: a copy of day1/bee",
        "latest/moth: a copy of day1/moth",
    ]


def test_one_video_with_two_targets_is_one_clip(tmp_path):
    write_clip(tmp_path / "jogging-1", 0, y=20)
    write_clip(tmp_path / "jogging-2", 0, y=40)
    write_clip(tmp_path / "walking", 1, y=40)
    tasks, lines = load(tmp_path)
    found = [(task.clip, task.targets[0, 1]) for task in tasks]
    assert found == [("jogging-1", 20), ("jogging-1", 40), ("walking", 40)]
    assert lines[1].startswith("jogging-2: it shares footage with jogging-1")
    assert sorted(map(len, split_by_clip(tasks))) == [1, 2]


def test_sequences_that_overlap_are_one_clip_also_through_a_third(tmp_path):
    long, black = pictures(0, 30), np.zeros((1, 60, 80), np.uint8)
    write_sequence(tmp_path / "a", np.r_[black, long[:11]], y=20)
    write_sequence(tmp_path / "b", long[18:], y=25)
    write_sequence(tmp_path / "c", long[4:28:2], y=30)
    write_sequence(tmp_path / "d", np.r_[black, pictures(1, 11)], y=35)
    assert [task.clip for task in load(tmp_path)[0]] == ["a", "a", "a", "d"]


def test_a_converted_video_with_the_same_track_is_the_same_clip(tmp_path):
    write_clip(tmp_path / "bee", 0)
    writer = cv2.VideoWriter(tmp_path / "small.avi", cv2.VideoWriter.fourcc(*"MJPG"), 30, (80, 60))
    for frame in pictures(0):
        writer.write(cv2.cvtColor(frame, cv2.COLOR_GRAY2BGR))
    writer.release()
    shutil.copy(tmp_path / "bee.csv", tmp_path / "small.csv")
    assert [task.clip for task in load(tmp_path)[0]] == ["bee", "bee"]


@pytest.mark.parametrize("name", ["bee (2)", "bee_2", "bee [2]", "bee #2", "bee - (2) labels"])
def test_a_numbered_track_is_not_of_the_video_with_no_number(name, tmp_path):
    write_clip(tmp_path / "bee", 0)
    write_track(tmp_path / f"{name}.txt", 45)
    [task], lines = load(tmp_path)
    assert task.targets[0, 1] == 30
    assert lines[1].startswith(f"{name}.txt: it is a track, and no video has its name")


def test_a_download_number_at_a_tracks_end_goes_to_the_video_that_has_it(tmp_path):
    for seed, number in enumerate(["", " (2)", " (3)"]):
        np.save(tmp_path / f"bee{number}.npy", pictures(seed))
        write_track(tmp_path / f"bee_labels{number}.csv", 20 + seed)
    found = [(task.clip, task.targets[0, 1]) for task in load_tasks(tmp_path)]
    assert found == [("bee", 20), ("bee (2)", 21), ("bee (3)", 22)]
    (tmp_path / "bee (3).npy").unlink()
    tasks, lines = load(tmp_path)
    assert len(tasks) == 2
    assert lines[1].startswith("bee_labels (3).csv: it is a track, and no video has its name")


@pytest.mark.slow
def test_the_output_of_plan_gives_no_task(tmp_path):
    write_clip(tmp_path / "bee", 0)
    before = load_tasks(tmp_path, **PLAIN)
    clip = ["--video", str(tmp_path / "bee.npy"), "--track", str(tmp_path / "bee.csv")]
    with pytest.raises(SystemExit, match="0"):
        main(["plan", *clip, "--region-size", "10", "--out", str(tmp_path / "planned")])
    shutil.copytree(tmp_path / "planned", tmp_path, dirs_exist_ok=True)
    shutil.copy(tmp_path / "path.csv", tmp_path / "bee_path.csv")
    assert load_tasks(tmp_path, strict=True, **PLAIN) == before


@pytest.mark.slow
def test_bench_takes_a_folder_with_copies_and_names_each_task_apart(tmp_path, capsys):
    (tmp_path / "anno").mkdir()
    for name, y in (("a", 20), ("a copy", 20), ("b", 40)):
        write_clip(tmp_path / "clips" / name, 0, y)
        shutil.move(tmp_path / f"clips/{name}.csv", tmp_path / "anno")
    flags = ["--clips", str(tmp_path / "clips"), "--tracks", str(tmp_path / "anno")]
    with pytest.raises(SystemExit, match="0"):
        main(["bench", *flags, "--agents", "greedy"])
    printed = capsys.readouterr()
    assert "a copy: a copy of a" in printed.out
    assert "2/2  greedy, clips/a@0#2" in printed.err


def recording(path, seed=0, *, shrink=1, start=0):
    """Saves a small dot's flight before a fixed camera, and returns the video with its track."""
    path.parent.mkdir(exist_ok=True)
    scenery = cv2.resize(pictures(0)[0] // 2, (320, 240))
    points = np.array([(40 + 5 * i, 60 + 40 * seed + i) for i in range(start, 40)])
    size = (320 // shrink, 240 // shrink)
    writer = cv2.VideoWriter(path, cv2.VideoWriter.fourcc(*"MJPG"), 30, size, False)
    for point in points:
        frame = cv2.circle(scenery.copy(), point, 4, 255, cv2.FILLED)
        writer.write(cv2.resize(frame, size, interpolation=cv2.INTER_AREA))
    writer.release()
    np.savetxt(path.with_suffix(".csv"), points / shrink, "%g", ",", header="x,y", comments="")
    return path, path.with_suffix(".csv")


@pytest.mark.parametrize(
    "copy", [{}, {"shrink": 2}, {"start": 7}, {"shrink": 4, "start": 13}], ids=str
)
def test_a_copy_of_a_training_clip_is_no_test_clip(copy, tmp_path):
    train = clip_tasks(*recording(tmp_path / "bee.avi"), stop_frame=30)
    test = clip_tasks(*recording(tmp_path / "new.avi", **copy), first_frame=5)
    for sides in ((train, test), (test, train)):
        with pytest.raises(InputError, match=r"\.avi, and a training task is from its copy"):
            sweep(sides[0], test_tasks=sides[1], agents=["greedy"])


def test_another_recording_by_the_same_fixed_camera_is_a_test_clip(tmp_path):
    train, test = (clip_tasks(*recording(tmp_path / f"{seed}.avi", seed)) for seed in range(2))
    assert sweep(train, test_tasks=test, agents=["greedy"])


def test_bench_compares_its_two_folders(tmp_path, capsys):
    recording(tmp_path / "train/bee.avi")
    recording(tmp_path / "test/moth.avi", shrink=2)
    flags = ["--clips", str(tmp_path / "train"), "--test-clips", str(tmp_path / "test")]
    with pytest.raises(SystemExit, match="2"):
        main(["bench", *flags, "--agents", "greedy", "--frame-stride=1", "--region-size=10"])
    assert "its copy" in capsys.readouterr().err
