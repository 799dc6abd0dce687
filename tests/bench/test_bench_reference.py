"""The reference command, the file of episodes that it publishes, and the rows made from that."""

import json
from pathlib import Path

import pytest

from agents.bench import results as shipped
from agents.bench import score_policy
from benchmarks.reference import __main__ as reference
from benchmarks.reference import publishing
from benchmarks.reference.rows import Row
from dragonfly_env import load_suite
from dragonfly_env.suite import SUITES

AGENT = """
    class Agent:
        def __init__(self, env, seed, action=None):
            self.action = seed if action is None else action

        def learn(self, steps):
            with open("trained.txt", "a") as log:
                print(self.action, steps, file=log)

        def act(self, observation, info):
            return self.action
"""
BLANK = Row("_mine:Agent", "state", "blank", 7, hand_made=True)


@pytest.fixture
def run(tiny_suite, write_module, monkeypatch, no_report):
    write_module("_mine", AGENT)
    Path("page.md").write_text("<!-- reference table: visual-v2 -->\n<!-- end -->\n")
    monkeypatch.setattr(publishing, "PAGE", Path("page.md"))
    monkeypatch.setattr(type(load_suite("visual-v2")), "baselines", ("greedy", "stay"))

    def run(flags, *rows):
        monkeypatch.setitem(reference.ROWS, "visual-v2", rows)
        return reference.main(["--jobs", "1", "--seeds", "2", *flags.split("|")])

    return run


@pytest.mark.slow
def test_it_runs_seed_by_seed_resumes_and_survives_an_edit(run, write_module, capsys):
    shake = Row("_mine:Agent", "state", "shake", 9, {"action": 3})
    assert run("--out=out", BLANK, shake, Row("_mine:Agent", "state", "real")) == 0
    assert Path("trained.txt").read_text().splitlines() == ["0 7", "3 9", "1 7", "3 9"]
    out, err = capsys.readouterr()
    assert "Skipped _mine:Agent on state, trained on real" in err
    assert "| _mine:Agent on state, trained on shake, action=3, 9 steps (told the state) |" in out
    assert Path("out/table.md").read_text(encoding="utf-8") == out[:-1]

    write_module("_mine", AGENT + "    # Edited.")
    revised = Row("_mine:Agent", "state", "blank", 7, revision=2)
    assert run("--out=out|--only|seed 1", revised, shake) == 1
    assert Path("trained.txt").read_text().splitlines()[4:] == ["1 7"]


@pytest.mark.slow
def test_folders_merge_into_rows_that_bench_shows(run, bench, read_rows):
    def published():
        _, entries = shipped.read_reference("visual-v2")
        return [(e["seed"], e["split"]) for e in entries if e["trained_on"]]

    run("--out=a|--only|seed 0|--data=clips", BLANK)
    run("--out=b|--only|seed 1", BLANK)
    assert run("--publish|a|b") == 0
    drawn = load_suite("visual-v2").test_splits
    assert published() == [(0, s) for s in (*drawn, "real-test")] + [(1, s) for s in drawn]

    policies = [lambda scene: 0, lambda scene: 1]
    played = score_policy(policies, load_suite("visual-v2"), splits=["wild-test"])
    ended = bench("--suite", "visual-v2", "--splits", "wild-test", "--out", "mine")
    (row,) = (row for row in read_rows("mine/scores.csv") if row["trained_on"])
    assert (row["variant"], row["seeds"]) == ("7 steps, hand-made, reference", "2")
    score = played.scores["wild-test"]
    figures = [float(row[name]) for name in ("score", "score_low", "score_high", "lost")]
    assert figures == [score.value, *score.interval, played.lost["wild-test"]]
    assert f"{score.value:.3f}" in ended.out
    assert f"| {score.value:.3f} (" in Path("page.md").read_text(encoding="utf-8")

    run("--out=c|--only|seed 1", Row("_mine:Agent", "state", "blank", 7, {}, 2, True))
    run("--publish|c")
    assert published() == [(1, split) for split in drawn]


@pytest.mark.slow
def test_a_folder_of_bench_is_published_unless_its_agent_overspent(run, bench, write_module):
    flags = ["--suite", "visual-v2", "--agents", "_mine:Agent", "--splits", "wild-test"]
    bench(*flags, "--out", "fair")
    assert run("--publish|fair") == 0
    _, entries = shipped.read_reference("visual-v2")
    assert [entry["agent"] for entry in entries] == ["greedy", "stay", "_mine:Agent"]

    write_module(
        "_mine", AGENT.replace("steps):", "steps, progress):\n            progress(10**7)")
    )
    bench(*flags, "--out", "unfair")
    with pytest.raises(SystemExit):
        run("--publish|unfair")
    assert shipped.read_reference("visual-v2")[1] == entries


def test_the_shipped_episodes_are_of_the_suites_tasks():
    """The figures of greedy and of standing still were first measured by a separate script."""
    suite, file = load_suite("visual-v2"), shipped.reference_file("visual-v2")
    head = json.loads(file.read_text(encoding="utf-8").partition("\n")[0])
    assert (head["version"], file.stat().st_size < 500_000) == (publishing.FORMAT_VERSION, True)
    episodes = shipped.published(shipped.read_reference(suite.name)[1], suite)
    scores = episodes[episodes["split"] == "wild-test"].groupby("agent")["score"].mean()
    found = [scores[name] for name in ("stay", "greedy", "lookahead", "exact-dp")]
    assert found == pytest.approx([0.03, 0.63, 0.985, 1], abs=0.005)
    assert not episodes[episodes["agent"] == "exact-dp"]["lost"].any()

    # A published interval must not move. These are records of the first release's.
    name = "examples.ppo:PPO on scene, trained on wild+real, bfloat16=True"
    own = episodes[(episodes["label"] == name) & (episodes["split"] == "real-test")]
    (score,) = shipped.standings(own, suite)["score"]
    recorded = 0.601526812, 0.529014605, 0.675888408
    assert (score.value, *score.interval) == pytest.approx(recorded, abs=1e-9)


@pytest.mark.slow
@pytest.mark.parametrize("name", SUITES)
def test_the_docs_table_is_made_from_the_shipped_episodes(name):
    if not publishing.PAGE.exists():
        pytest.skip("there is no page of results")
    suite = load_suite(name)
    shown = publishing.marked(suite).findall(publishing.PAGE.read_text(encoding="utf-8"))
    assert shown == [publishing.published_table(suite)] * shipped.reference_file(name).exists()
