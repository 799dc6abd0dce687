import csv
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from imageio_ffmpeg import get_ffmpeg_exe

from dragonfly_env.models.tracking import CONTROLS
from dragonfly_env.video import open_video


def read_table(folder):
    with Path(folder, "path.csv").open() as stream:
        rows = list(csv.DictReader(stream))
    return {name: [row[name] for row in rows] for name in rows[0]}


def total_cost(folder):
    return sum(map(int, read_table(folder)["cost"]))


def test_the_table_is_a_legal_path_in_the_source_frames(command, ball):
    status, out, err = command("plan", *ball, "--out=a", "--first-frame=3", "--frame-stride=2")
    assert (status, err.strip()) == (0, "")
    table = read_table("a")
    path, targets = (np.array([table[f"{p}x"], table[f"{p}y"]], int).T for p in ("", "target_"))
    assert table["frame"] == [str(frame) for frame in range(3, 24, 2)]
    assert targets.tolist() == np.loadtxt("ball.csv", delimiter=",")[3::2].tolist()
    assert (np.diff(path, axis=0) / 15).tolist() == [
        list(CONTROLS[int(action)]) for action in table["action"][:-1]
    ]
    assert list(map(int, table["cost"])) == np.square(path - targets).sum(axis=1).tolist()
    assert f"The optimum is {total_cost('a')}," in out


def test_times_are_a_videos_own_where_its_rate_varies(command):
    slower_after_frame_2 = "setpts='if(lt(N,2),N,3*N-4)/10/TB'"
    source = ["-f", "lavfi", "-i", "testsrc=size=64x48:rate=10", "-frames:v", "5"]
    timing = ["-vf", slower_after_frame_2, "-fps_mode", "vfr"]
    subprocess.run([get_ffmpeg_exe(), "-v", "error", *source, *timing, "phone.mp4"], check=True)
    Path("track.csv").write_text("30,20\n" * 5)
    command("plan", "--video=phone.mp4", "--track=track.csv", "--out=a", "--videos=none")
    assert read_table("a")["time"] == ["0", "0.1", "0.2", "0.5", "0.8"]


def test_the_video_of_a_tiny_region_plays(command, ball):
    command("plan", *ball[:4], "--region-size=3", "--out=a", "--videos=region")
    assert open_video("a/region.webm").shape == (24, 6, 6)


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
@pytest.mark.slow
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


def snapshot(folder):
    return {file.name: file.is_file() and file.read_bytes() for file in Path(folder).iterdir()}


@pytest.mark.parametrize("room", [0, 0.5, 0.999])
@pytest.mark.slow
def test_a_full_disk_keeps_the_earlier_plan_and_names_the_file(command, ball, room):
    resource = pytest.importorskip("resource")
    command("plan", *ball, "--out=a")
    before, limits = snapshot("a"), resource.getrlimit(resource.RLIMIT_FSIZE)
    # The limit holds for pytest's captured output too, so that gets a little room.
    size = max(1000, int(room * len(before["path.webm"])))
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        status, out, err = command("plan", *ball, "--out=a", "--overwrite")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (status, "Saved" in out, snapshot("a")) == (1, False, before)
    assert f"{Path('a/path.webm').absolute()} can't be written" in err


def test_an_interrupted_plan_changes_nothing(command, ball, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    command("plan", *ball, "--out=a", "--videos=region")
    before = snapshot("a")
    monkeypatch.setattr("agents.cli.pictures._even_bgr", interrupt)
    assert command("plan", *ball, "--out=a", "--overwrite", "--agent=greedy")[0] != 0
    assert snapshot("a") == before


@pytest.mark.slow
def test_the_next_plan_clears_what_a_killed_one_left(command, ball):
    script = (
        "import os, agents.cli, agents.cli.pictures as pictures;"
        "pictures._check_whole = lambda *_: os._exit(9); agents.cli.main()"
    )
    root = {"PYTHONPATH": str(Path(__file__).parents[2])}
    flags = ["plan", *ball, "--out=a", "--videos=region"]
    assert (
        subprocess.run([sys.executable, "-c", script, *flags], env=os.environ | root).returncode
        == 9
    )
    assert [name[0] for name in snapshot("a")] == ["."]
    assert command(*flags)[0] == 0
    assert sorted(snapshot("a")) == ["path.csv", "region.webm"]


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse some of these names")
@pytest.mark.parametrize("out", ["~/x", "2026-12-26T09:00", os.fsdecode(b"caf\xe9")])
def test_any_folder_name_works_as_in_a_shell(command, ball, tmp_path, monkeypatch, out):
    monkeypatch.setenv("HOME", str(tmp_path))
    assert command("plan", *ball, f"--out={out}", "--videos=region")[0] == 0
    assert sorted(snapshot(out.removeprefix("~/"))) == ["path.csv", "region.webm"]


def test_the_track_is_never_overwritten_however_it_is_spelled(command, ball, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    before = Path("ball.csv").rename("path.csv").read_bytes()
    status, _, err = command("plan", *ball, "--track=~/path.csv", "--out=.", "--overwrite")
    assert (status, Path("path.csv").read_bytes()) == (2, before)
    assert "one of the inputs" in err


def test_it_says_how_often_the_square_holds_the_target(command, ball):
    def output(points, size):
        np.savetxt("t.csv", np.repeat(points, 12, axis=0), "%d", ",")
        flags = ["--track=t.csv", f"--region-size={size}", "--videos=none", "--overwrite"]
        return command("plan", *ball, *flags, "--out=a", "--allow-jumps")[1]

    assert "holds the target in 100% of" in output([(30, 30), (50, 30)], 20)
    # The square can't reach past x = 140, where the target spends half of the clip.
    assert "holds the target in 50% of" in output([(120, 60), (155, 60)], 40)


def test_a_missing_track_is_told_what_works(command):
    status, _, err = command("plan", "--video=clip.mp4", "--out=a")
    assert (status, "keyframes" in err, Path("a").exists()) == (2, True, False)


@pytest.mark.slow
def test_agents_and_representations_are_named_as_for_bench(command, ball):
    flags = [*ball, "--videos=none", "--overwrite", "--out=a"]
    assert "px² by exact-dp" in command("plan", *flags)[1]
    costs = []
    for name in ("Greedy", "agents:Greedy", "constant_velocity"):
        assert command("plan", *flags, "--agent", name)[0] == 0
        costs.append(total_cost("a"))
    assert costs[0] == costs[1] != costs[2]
    assert "only planners" in command("plan", *flags, "--agent=ppo")[2]
    assert "no agent 'best'" in command("plan", *flags, "--agent=best")[2]
    assert "pca" in command("plan", *flags, "--agent=neuro-dp", "--representation=x")[2]
