import re
import subprocess
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest

from agents import Greedy, Lookahead, RandomAgent, evaluate
from agents.bench.registry import IMAGES
from agents.cli import main
from dragonfly_env import load_task

pytestmark = pytest.mark.usefixtures("no_report")


@pytest.mark.slow
def test_by_default_the_planners_run_once_and_neuro_dp_on_each_image(bench, clip, read_rows):
    ended = bench(*clip, "--out", "out")
    rows = read_rows()
    assert ended.status == 0
    assert [(row["agent"], row["representation"]) for row in rows] == [
        *((name, "none") for name in ("greedy", "exact-dp", "rollout")),
        *(("neuro-dp", name) for name in IMAGES),
    ]
    assert {row["optimal_cost"] for row in rows} == {row["cost"] for row in rows[3:]}
    assert re.search(r"agent +cost +ratio to greedy +regret +seconds", ended.out)
    assert re.search(rf"exact-dp \(told the state\) +{rows[1]['cost']} +[\d.]+ +0 ", ended.out)
    assert "neuro-dp: the model, the whole flight, the next frame's regions" in ended.out
    assert "8/8" in ended.err


@pytest.mark.slow
def test_the_known_answers_of_a_real_clip(bench, data, tmp_path, read_rows):
    video, track = data / "clips/drone_045.mp4", data / "clips/drone_045.txt"
    flags = ["--region-size", 40, "--frame-stride", 8, "--representations", "overcomplete"]
    assert bench("--video", video, "--track", track, *flags, "--out", tmp_path).status == 0
    costs = {row["agent"]: row["cost"] for row in read_rows(tmp_path / "results.csv")}
    assert (costs["greedy"], costs["exact-dp"], costs["neuro-dp"]) == ("37300", "17620", "17620")


def test_rows_are_what_evaluate_gives_for_the_task_and_seed(bench, clip, read_rows):
    bench(*clip, "--agents", "Random, random,", "--seeds", 3, "--starts", "0,2", "--out", "out")
    expected = []
    for start in (0, 2):
        task = load_task("clip.npy", "track.txt", region_size=10, first_frame=start)
        env = gym.make("DragonflyTrack-v0", task=task)
        for seed in range(3):
            result = evaluate(RandomAgent(env, seed=seed), env, seed)
            expected.append((f"clip.npy@{start}", seed, result.cost, result.regret))
    found = [(r["task"], int(r["seed"]), int(r["cost"]), int(r["regret"])) for r in read_rows()]
    assert found == expected
    assert len({row[2] for row in found}) > 3
    (summary,) = read_rows("out/summary.csv")
    assert float(summary["regret"]) == np.mean(sorted(row[3] for row in found)[1:-1])
    assert float(summary["regret_low"]) < float(summary["regret"]) < float(summary["regret_high"])


def test_one_seed_gets_no_interval(bench, clip, read_rows):
    ended = bench(*clip, "--agents", "random", "--starts", "0-3", "--out", "out")
    assert read_rows("out/summary.csv")[0]["regret_low"] == ""
    assert "no interval" in ended.out


def test_a_fit_that_falls_short_is_a_footnote(bench, clip, read_rows):
    ended = bench(
        *clip, "--agents", "neuro-dp-direct", "--representations", "state", "--out", "out"
    )
    assert ended.status == 0
    assert re.search(r"Note +neuro-dp-direct on state: neuro-DP's fit falls short", ended.out)
    assert "falls short" in read_rows()[0]["notes"]


def test_test_tasks_are_hidden_from_a_learner_and_given_to_a_planner(
    bench, write_module, tmp_path, monkeypatch, read_rows
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("agents.bench.benchmark.write_report", lambda *arguments: None)
    write_module(
        "spy",
        """
        trained, tested = set(), set()

        class Spy:
            def __init__(self, env):
                trained.update(scenario.key for scenario in env.unwrapped.scenarios)

            def act(self, observation, info):
                tested.add(info["task_key"])
                return 4
        """,
    )
    flags = ["--tasks", "0-2", "--test-tasks", "5,6", "--preview", 3, "--difficulty", "Hard"]
    ended = bench("--agents", "exact-dp,spy:Spy", *flags, "--out", "out")
    env = gym.make("DragonflyTrack-v0", task=[0, 1, 2, 5, 6], difficulty="hard")
    keys = [scenario.key for scenario in env.unwrapped.scenarios]
    assert (sys.modules["spy"].trained, sys.modules["spy"].tested) == ({*keys[:3]}, {*keys})
    assert "exact-dp: the model, knows the test task" in ended.out
    assert "lookahead: the model, the next 3 targets (the baseline for state)" in ended.out
    rows = read_rows()
    assert [row["task"] for row in rows] == ["builtin-5 hard", "builtin-6 hard"] * 3
    assert float(rows[-1]["cost"]) == evaluate(Lookahead(env, depth=3), env, task_index=4).cost
    assert float(rows[-1]["greedy_cost"]) == evaluate(Greedy(env), env, task_index=4).cost


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--agents gready", "there is no agent 'gready'"),
        ("--agents ,", "--agents needs at least one name"),
        ("--agents nowhere:Agent", "nowhere:Agent can't be imported"),
        ("--agents math:pi", "must be a class with a method act"),
        ("--agents greedy --representations sharp", "there is no representation 'sharp'"),
        ("--tasks 1,x", "--tasks takes whole numbers"),
        ("--tasks 5-2", "--tasks takes whole numbers"),
        ("--tasks=-1", "--tasks takes whole numbers"),
        ("--tasks 0-99999999999", "at most 10,000"),
        ("--seeds 0", "seeds must be"),
        ("--seeds 999999999", "over 100,000 runs"),
        ("--steps 0", "steps must be"),
        ("--view 2", "view must be odd"),
        ("--agents greedy --jobs 0", "jobs must be"),
        ("--agents greedy --jobs 2 --scheduler tcp://127.0.0.1:1", "either jobs or a scheduler"),
        ("--agents lookahead --preview 0", "preview of at least 1"),
        ("--tasks 0-3 --test-tasks 3", "a test task must be new"),
        ("--agents ppo --representations pixels --tasks 1-160 --test-tasks 0", "at most 155"),
        ("--difficulty brutal", "difficulty must be one of"),
        ("--track track.txt", "go together"),
        ("--video clip.npy", "Label the target in a few keyframes"),
        ("--video clip.npy --track track.txt --video clip.npy", "one --track for each --video"),
        ("--video clip.npy --track track.txt --shake 1", "--shake can only be given with --tasks"),
        ("--test-scenery 3", "--test-scenery can only be given with --test-tasks"),
        ("--color", "centered can't be shown in color"),
        ("--env Nowhere-v0", "there is no env 'Nowhere-v0'"),
        ("--env CartPole-v1", "must be one Dragonfly env"),
        ("--env-option slop=0.1", "no option 'slop'"),
        ("--env-option slip", "takes NAME=VALUE"),
        ("--env-option slip=0.1,distance=absolute", "Repeat the flag"),
        ("--env-option slip=0.1 --env-option slip=0.2", "slip twice"),
        ("--env-option slip=high", "slip must be a number"),
        ("--env-option shake=1", "give --shake"),
        ("--env-option preview=2 --preview 3", "not both"),
        ("--env DragonflyChase-v0 --tasks 1", "has a task of its own"),
        ("--env DragonflyChase-v0 --env-option sise=3", "'sise'"),
        ("--env DragonflyChase-v0 --env-option horizon=none", "--discount"),
        ("--env DragonflyTrackPixels-v0 --representations sparse", "comes with its observation"),
        ("--video clip.npy --track track.txt --starts 1 --first-frame 2", "either --first-frame"),
        ("--region-size 40", "--region-size can only be given with --video"),
        ("--agents greedy --out track.txt", "track.txt can't hold the results"),
    ],
)
@pytest.mark.slow
def test_bad_input_is_refused_before_any_run(bench, clip, arguments, message):
    ended = bench(*arguments.split())
    assert ended.status == 2
    assert message in ended.err
    assert "regret" not in ended.out + ended.err


@pytest.mark.parametrize(
    ("module", "arguments", "extra"),
    [
        ("stable_baselines3", "--agents ppo", "sb3"),
        ("sb3_contrib", "--agents maskable-ppo", "sb3"),
        ("distributed", "--agents greedy --scheduler tcp://127.0.0.1:1", "cluster"),
    ],
)
def test_a_missing_extra_is_named(bench, monkeypatch, module, arguments, extra):
    monkeypatch.setitem(sys.modules, module, None)
    ended = bench(*arguments.split())
    assert ended.status == 2
    assert f"dragonfly-env[{extra}]" in ended.err


@pytest.mark.slow
def test_the_command_loads_no_heavy_library_until_it_is_needed(start):
    code = "import sys, agents.cli; print(*{'torch', 'matplotlib', 'distributed'} & {*sys.modules})"
    assert start("-c", code, stdout=subprocess.PIPE).communicate()[0].strip() == b""


def test_nothing_is_written_without_out(bench, clip):
    before = set(Path().iterdir())
    assert bench(*clip, "--agents", "greedy").status == 0
    assert set(Path().iterdir()) == before


def test_the_default_command_ends_with_the_next_one_to_try(bench, monkeypatch):
    monkeypatch.setattr("agents.bench.Benchmark.run", lambda *arguments, **options: None)
    assert "bench --suite visual-v2" in bench().out.splitlines()[-1]
    assert "--suite" not in bench("--agents", "greedy").out


@pytest.mark.slow
def test_probe_reads_a_list_of_tasks_as_bench_does(capsys):
    with pytest.raises(SystemExit, match="0"):
        main(["probe", "--tasks", "0-1", "--representations", "state", "--regions", "2"])
    assert "of built-in tasks 0-1" in capsys.readouterr().out


@pytest.mark.parametrize(("row", "missing"), [("-9,-9", "-9,-9"), ("lost,lost", "lost")])
def test_the_flags_that_describe_a_track(bench, clip, row, missing):
    rows = [f"{y - 5},{x - 2}" for x, y in np.loadtxt("track.txt", int, delimiter=",")]
    rows[1] = row
    Path("odd.csv").write_text("\n".join(["north,east", *rows]))
    flags = ["--columns", "x=east,y=north", "--origin", "2,5", f"--missing={missing}"]
    plain = bench(*clip, "--agents", "greedy").out
    odd = bench(*clip[:3], "odd.csv", *clip[4:], *flags, "--agents", "greedy").out
    costs = [re.search(r"state\) +([\d,]+) ", printed)[1] for printed in (plain, odd)]
    assert costs[0] == costs[1]
