import errno
import os
import re
import shutil
from itertools import product
from pathlib import Path

import cv2
import gymnasium as gym
import numpy as np
import pytest

from agents import Greedy, evaluate


def close_ups_on_the_ball(path):
    """How many of the sheet's twelve tiles have a close-up that is red around its center."""
    tiles = [np.hsplit(row, 4) for row in np.vsplit(cv2.imread(path), 3)]
    patches = [(tile[-75, 50], tile[-75, -50]) for row in tiles for tile in row]
    return sum(any(red > 200 and blue < 50 for blue, _, red in pair) for pair in patches)


def test_it_reports_what_was_read(command, ball):
    lines = Path("ball.csv").read_text().splitlines()
    lines[3], lines[20] = "nan,nan", "20,100"
    Path("ball.csv").write_text("x,y,name\n" + "".join(f"{line},[b]\n" for line in lines))
    status, _, err = command("inspect", *ball)
    assert status == 2
    assert "122 pixels between frames 19–20, 20–21" in err
    status, out, err = command("inspect", *ball, "--allow-jumps")
    assert (status, err) == (0, "")
    for fact in (
        "24 frames of 161×121",
        "23 positions",
        "Gaps +interpolated in frames 3\n",
        "15 px, on a lattice of 10×7",
        r"planning saves \d+",
    ):
        assert re.search(fact, out), fact


def test_greedys_cost_is_the_envs(command, ball):
    env = gym.make("DragonflyTrack-v0", video="ball.npy", track="ball.csv", region_size=15)
    result = evaluate(Greedy(env), env)
    told = f"costs {result.cost:.0f} px², and planning saves {result.regret / result.cost:.1%}"
    assert told in command("inspect", *ball)[1]


def test_the_contact_sheet_shows_a_flipped_axis(command, ball):
    command("inspect", *ball)
    command("inspect", *ball, "--y-axis", "up", "--out", "sheets/flipped.png")
    assert close_ups_on_the_ball("ball-contact-sheet.jpg") == 12
    assert close_ups_on_the_ball("sheets/flipped.png") == 0


@pytest.fixture
def clips(ball, tmp_path):
    """A folder with the ball's clip, a copy, a darker clip, and a video with no track."""
    (tmp_path / "clips").mkdir()
    for name, suffix in product(("a", "a copy", "b\x1b[2J"), (".npy", ".csv")):
        shutil.copy(tmp_path / f"ball{suffix}", tmp_path / f"clips/{name}{suffix}")
    frames = np.load(tmp_path / "ball.npy")
    np.save(tmp_path / "clips/b\x1b[2J.npy", np.where(frames == 60, 20, frames))
    (tmp_path / "clips/c.mp4").write_text("unlabeled")
    return tmp_path / "clips"


@pytest.mark.parametrize("flag", [[], ["--video"]])
def test_it_summarizes_a_folder(command, clips, flag):
    options = ["--stages", 12, "--frame-stride", 1, "--region-size", 15]
    status, out, err = command("inspect", *flag, "clips", *options)
    assert (status, err) == (0, "")
    for fact in (
        "a: tasks 2, stride 1, region 15 px, greedy costs",
        r"b\\x1b\[2J: tasks 2",
        "Tasks +4, with 48 stages",
        "a copy: a copy of a, so it was left out",
        "Skipped 1 of the 4 clips.*\n +c: no track file",
    ):
        assert re.search(fact, out), fact
    for tile in np.hsplit(cv2.imread("clips-contact-sheet.jpg"), 2):
        blue, _, red = tile[-75, -50]
        assert red > 200 > 50 > blue


def test_a_folders_tracks_may_be_kept_apart(command, ball):
    for folder, name in (("videos", "ball.npy"), ("labels", "ball.csv")):
        Path(folder).mkdir()
        shutil.copy(name, folder)
    status, out, _ = command("inspect", "videos", "--tracks", "labels", "--frame-stride", 1)
    assert status == 0
    assert "1, with 24 stages" in out
    assert "--tracks is for a folder" in command("inspect", *ball, "--tracks", "labels")[2]


@pytest.mark.parametrize("out", ["d/img/0001.png", "d/img/new.jpg", "d", "x/../d/img"])
@pytest.mark.parametrize(
    "inputs", [["--video", "d", "--track", "d/groundtruth.txt"], ["d"], ["."]], ids=str
)
def test_the_sheet_never_lands_among_the_frames(command, inputs, out):
    Path("d/img").mkdir(parents=True)
    for number in (1, 2):
        cv2.imwrite(f"d/img/000{number}.png", np.full((60, 80), number, np.uint8))
    Path("d/groundtruth.txt").write_text("30,20,10,10\n32,20,10,10\n")
    before = {path: path.read_bytes() for path in Path().rglob("*.*")}
    status, printed, err = command("inspect", *inputs, "--out", out)
    assert (status, printed) == (2, "")
    assert "Give another --out" in err
    assert {path: path.read_bytes() for path in Path().rglob("*.*")} == before


def test_out_may_have_a_tilde_or_a_colon(command, ball, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    assert command("inspect", *ball, "--out=~/2026-12-26T09:00")[0] == 0
    assert close_ups_on_the_ball(tmp_path / "home/2026-12-26T09:00/ball-contact-sheet.jpg") == 12


def test_a_failed_write_names_the_sheet_and_keeps_the_old_one(command, ball, monkeypatch):
    def disk_is_full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    Path("sheet.png").write_text("old")
    monkeypatch.setattr(os, "fsync", disk_is_full)
    status, out, err = command("inspect", *ball, "--out", "sheet.png")
    assert status == 1
    assert "sheet.png can't be written: No space left" in err
    assert "Saved" not in out
    assert Path("sheet.png").read_text() == "old"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "give either --video with --track"),
        (["--video", "ball.npy"], "--track"),
        (["--video", "ball.npy"], "keyframes"),
        (
            ["--video", "ball.npy", "--track", "ball.csv", "--stages", "9"],
            "--stages is for a folder",
        ),
    ],
)
def test_it_says_what_it_needs(command, ball, arguments, message):
    status, _, err = command("inspect", *arguments)
    assert status == 2
    assert message in err
