import csv
from pathlib import Path

import numpy as np
import pytest

from dragonfly_env.footage.video import open_video
from dragonfly_env.models.tracking import CONTROLS


def read_table(folder):
    with Path(folder, "path.csv").open() as stream:
        rows = list(csv.DictReader(stream))
    return {name: [row[name] for row in rows] for name in rows[0]}


def total_cost(folder):
    return sum(map(int, read_table(folder)["cost"]))


def test_the_table_is_a_legal_path_in_the_source_frames(command, ball):
    status, out, err = command("plan", *ball, "--out=a", "--first-frame=3", "--frame-stride=2")
    assert (status, err) == (0, "")
    table = read_table("a")
    path, targets = (np.array([table[f"{p}x"], table[f"{p}y"]], int).T for p in ("", "target_"))
    assert table["frame"] == [str(frame) for frame in range(3, 24, 2)]
    assert targets.tolist() == np.loadtxt("ball.csv", delimiter=",")[3::2].tolist()
    assert (np.diff(path, axis=0) / 15).tolist() == [
        list(CONTROLS[int(action)]) for action in table["action"][:-1]
    ]
    assert list(map(int, table["cost"])) == np.square(path - targets).sum(axis=1).tolist()
    assert f"The optimum is {total_cost('a')}," in out


def test_the_videos_are_webm_in_color_and_follow_the_ball(command, ball):
    command("plan", *ball, "--out=a")
    assert sorted(file.name for file in Path("a").iterdir()) == [
        "path.csv",
        "path.webm",
        "region.webm",
    ]
    assert b"V_VP8" in Path("a/path.webm").read_bytes()[:1000]
    assert open_video("a/path.webm").shape == (24, 122, 162)
    region = open_video("a/region.webm").load(color=True)
    assert region.shape == (24, 16, 16, 3)
    assert np.abs(region[[0, -1], 7, 7] - np.array([255, 0, 0])).max() < 40


@pytest.mark.parametrize("agent", ["lookahead", "rollout", "neuro-dp"])
def test_another_agent_plans(agent, command, ball):
    for name in (agent, "exact-dp", "greedy"):
        flags = ["--agent", name, "--out", name, "--videos=none", "--representation=noise"]
        assert command("plan", *ball, *flags)[0] == 0
    assert total_cost("exact-dp") <= total_cost(agent) < total_cost("greedy")
    assert [file.name for file in Path(agent).iterdir()] == ["path.csv"]


def test_a_downscaled_plan_also_gives_source_pixels(command, ball):
    command("plan", *ball, "--out=a", "--videos=none", "--downscale=2")
    table = read_table("a")
    assert (table["x"][0], round(float(table["source_x"][0]))) == ("15", 30)


def test_earlier_output_is_replaced_only_on_request(command, ball):
    Path("path.csv").write_text("mine")
    status, _, err = command("plan", *ball, "--out=.", "--videos=none")
    assert (status, Path("path.csv").read_text()) == (2, "mine")
    assert "--overwrite" in err
    assert command("plan", *ball, "--out=.", "--videos=none", "--overwrite")[0] == 0
    assert len(read_table(".")["frame"]) == 24
    assert "one of the inputs" in command("plan", *ball, "--track=path.csv", "--out=.")[2]
    assert "can't be used as a folder" in command("plan", *ball, "--out=ball.csv")[2]


def test_the_optimal_path_of_a_real_clip(command, data):
    clip = data / "clips/drone_045"
    flags = ["--region-size=40", "--frame-stride=8", "--videos=none", "--out=a"]
    command("plan", "--video", f"{clip}.mp4", "--track", f"{clip}.txt", *flags)
    assert total_cost("a") == 17620
    assert read_table("a")["time"][15] == "4"
