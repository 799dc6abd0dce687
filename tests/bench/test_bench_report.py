import base64
import json
import re
from html.parser import HTMLParser
from pathlib import Path

import cv2
import gymnasium as gym
import numpy as np
import pytest
from matplotlib.figure import Figure

from agents.bench import Benchmark, NamedTask, clip_tasks, suite_sweep, sweep
from agents.bench.plots import plot_curves
from agents.bench.report import write_report
from dragonfly_env import Task, load_suite
from dragonfly_env.wrappers import PixelObservation, SceneObservation

pytestmark = pytest.mark.slow

HOSTILE = '=1+1 <img src=x onerror="alert(1)"></script>[bold]$x^$'


class Page(HTMLParser):
    def __init__(self, file):
        super().__init__()
        self.tags, self.text = [], []
        self.feed(Path(file).read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attrs):
        self.tags.append((tag, dict(attrs)))

    def handle_data(self, data):
        self.text.append(data)

    @property
    def data(self):
        return json.loads(next(text for text in self.text if text.startswith('{"films"')))

    @property
    def films(self):
        return self.data["films"]

    @property
    def verdict(self):
        return next(text for text in self.text if " best is " in text)


def report_of(results):
    write_report(results, Path())
    return Page("report.html")


def plotted(results, against="steps"):
    axes = Figure(layout="constrained").add_subplot()
    plot_curves(axes, results, against)
    return axes


def picture(url):
    content = base64.b64decode(url.partition(",")[2])
    return cv2.imdecode(np.frombuffer(content, np.uint8), cv2.IMREAD_GRAYSCALE)


def alike(one, other):
    return np.corrcoef(one.ravel(), other.ravel())[0, 1]


def test_the_page_holds_everything_and_names_stay_text(clip, write_module, read_rows):
    source = f"from agents import Greedy\nclass Agent(Greedy):\n    given = {HOSTILE!r}"
    write_module("_named", source)
    (named,) = clip_tasks("clip.npy", "track.txt", region_size=10)
    runs = sweep([NamedTask(HOSTILE, named.task)], agents=["random", "_named:Agent"], seeds=3)
    benchmark = Benchmark(runs, out="out")
    results = benchmark.run()
    benchmark.write()

    page = Page("out/report.html")
    links = [attrs[name] for _, attrs in page.tags for name in ("src", "href") if name in attrs]
    assert all(link.startswith(("data:", "#")) for link in links)
    assert [tag for tag, _ in page.tags if tag in ("img", "script")] == ["img", "script", "script"]
    assert HOSTILE in page.text
    low, high = results.groups()[0].estimates["regret"].interval
    assert f"{low:,.0f}–{high:,.0f}" in page.text

    assert "0–0" not in page.text
    (film,) = page.films
    assert film["task"] == HOSTILE
    worst = max(results.rows(), key=lambda row: row["cost"])
    tracker = film["trackers"][0]
    steps = tracker["steps"]
    assert (tracker["label"], tracker["seed"]) == ("random", worst["seed"])
    assert named.task.lattice.positions[[step[0] for step in steps]].tolist() == worst["positions"]
    assert [step[1] for step in steps[:-1]] == worst["actions"]
    assert [step[2] for step in steps[:-1]] == worst["regret_by_stage"]
    assert len(film["frames"]) == 11
    assert alike(picture(film["frames"][7]), named.task.frames[7]) > 0.7

    assert read_rows()[-1]["task"] == read_rows()[-1]["given"] == f"'{HOSTILE}"
    for against in ("steps", "seconds"):
        assert Path(f"out/regret-by-{against}.pdf").read_bytes().startswith(b"%PDF")
    names = [text.get_text() for text in plotted(results).get_legend().texts]
    assert names == ["random", "_named:Agent on state"]


def test_a_file_name_is_neither_markup_nor_a_control_code_in_the_terminal(bench, clip):
    Path("clip.npy").rename("[bold]:smile:\x1b[2J.npy")
    ended = bench("--video", "[bold]:smile:\x1b[2J.npy", *clip[2:], "--agents", "greedy")
    assert all("[bold]:smile:\\x1b[2J.npy" in stream for stream in (ended.out, ended.err))


LEFTWARD = """
    class Agent:
        def __init__(self, env):
            self.env = env

        def learn(self, steps, progress):
            progress(steps // 2)
            progress(steps)

        def act(self, observation, info):
            return 1
"""


def test_the_animation_shows_the_asked_task_and_what_each_agent_saw(
    bench, tiny_suite, no_plots, write_module
):
    write_module("_left", LEFTWARD)
    flags = ["--suite", "examples.visual_v1:VisualV1", "--splits", "shake", "--out", "out"]
    assert "can't animate 'shake/9'" in bench(*flags, "--animate", "shake/9").err
    mine = ["--agents", "_left:Agent", "--representations", "scene,pixels"]
    assert bench(*flags, *mine, "--animate", "shake/2").status == 0
    film = Page("out/report.html").films[0]
    assert film["task"] == "shake/2"
    assert film["trackers"][0]["view"] is None

    for tracker, wrapper in zip(
        film["trackers"][7:], (SceneObservation, PixelObservation), strict=True
    ):
        env = wrapper(gym.make("DragonflyTrack-v0", task=tiny_suite["shake"][2], preview=5))
        env.reset()
        observation = [env.step(1)[0] for _ in range(2)][-1]
        shown = picture(tracker["view"]["pictures"][2])
        if wrapper is SceneObservation:
            shown = np.stack([shown[:, 64 * frame :][:, :64] for frame in range(6)])
        assert alike(shown, observation) > 0.9


def test_an_earlier_rows_module_is_never_imported(bench, tiny_suite, no_plots, write_module):
    write_module("_left", LEFTWARD)
    source = """
        from pathlib import Path
        from agents.bench import Representation
        Path("imported").touch()
        flat = Representation.on_scene(lambda scenes: scenes.mean(axis=(2, 3)))
    """
    write_module("_flat", source)
    flags = ["--suite", "examples.visual_v1:VisualV1", "--splits", "shake", "--out", "out"]
    bench(*flags, "--agents", "_left:Agent", "--representations", "_flat:flat")
    Path("imported").unlink()
    write_module("_flat", source)
    assert bench(*flags).status == 0
    assert "_left:Agent on _flat:flat, trained on plain" in Page("out/report.html").text
    assert not Path("imported").exists()


@pytest.fixture
def learned(tiny_suite, write_module):
    write_module("_left", LEFTWARD)
    train, test = (
        [NamedTask(f"{split}{place}", task) for place, task in enumerate(tiny_suite[split])]
        for split in ("train", "validation")
    )
    runs = sweep(train, test_tasks=test, agents=["exact-dp", "greedy", "_left:Agent"], steps=10)
    return Benchmark(runs).run()


def test_the_view_by_task_and_stage_has_the_profile_and_the_worst_episode(learned, no_plots):
    own = [row for row in learned.rows() if row["agent"] == "_left:Agent"]
    page = report_of(learned)
    assert max(own, key=lambda row: row["ratio_to_optimum"])["task"] in page.text
    assert page.text.count("always optimal") == 1

    paths = [attrs for tag, attrs in page.tags if tag == "path" and "d" in attrs]
    profile = next(path["d"] for path in paths if path.get("data-place") == "3")
    heights = [float(x) for x in re.findall(r"H([\d.]+)v-1", profile)]
    shares = sorted((100 * row["optimal_cost"] / row["cost"] for row in own), reverse=True)
    assert heights == pytest.approx(np.repeat(shares, 25), abs=0.06)

    regrets = np.mean([np.divide(row["regret_by_stage"], row["optimal_cost"]) for row in own], 0)
    bars = [[*map(int, re.findall(r"0v-(\d+)h", path["d"]))] for path in paths]
    assert (100 * regrets / regrets.max()).round().tolist() in bars


def test_a_sweeps_report_adds_the_floors_and_marks_who_is_no_better(learned, no_plots, tiny_suite):
    page = report_of(learned)
    assert [name for name, row in page.data["rows"].items() if row["at_floor"]] == [
        "_left:Agent on state"
    ]
    assert {"stay", "random"} <= {*page.data["rows"]} - {row["agent"] for row in learned.rows()}
    tasks = tiny_suite["validation"]
    costs = sorted(((task.targets - task.start) ** 2).sum() for task in tasks)
    assert f"{np.mean(costs[1:3]):,.0f}" in map(str.strip, page.text)


def test_a_clips_report_names_the_best_agent_and_not_the_last(clip, no_plots):
    tasks = clip_tasks("clip.npy", "track.txt", region_size=10)
    page = report_of(Benchmark(sweep(tasks, agents=["greedy", "exact-dp", "random"])).run())
    assert page.verdict == (
        "The best is exact-dp (told the state), with a ratio to optimum of 1.000: it is better "
        "than standing still, and better than greedy."
    )
    rows = [attrs["class"] for tag, attrs in page.tags if tag == "tr" and attrs]
    assert [place for place, kind in enumerate(rows) if "best" in kind] == [1]


def test_a_lead_is_clear_only_on_the_splits_where_its_interval_leaves_out_0(
    tiny_suite, no_plots, write_module
):
    write_module("_left", LEFTWARD)
    splits = ["blank-test", "wild-test"]
    results = Benchmark(suite_sweep(load_suite(), agents=["_left:Agent"], splits=splits)).run()
    # It is optimal, but for the last task of wild-test, which it loses as standing still does.
    stay = results.table.query("agent == 'stay'")["cost"].iloc[-1]
    run, record = results.finished[-1]
    for episode in record.scores:
        episode.update(cost=episode["optimal_cost"], greedy_cost=2 * episode["optimal_cost"] + 1)
    record.scores[-1]["cost"] = stay
    for episode in record.scores[4:7]:
        episode["greedy_cost"] = episode["cost"]
    verdict = report_of(results).verdict
    assert verdict.startswith(f"Of your agents, the best is {run.agent} on scene, trained on blank")
    assert "standing still, and clearly better than greedy on blank-test only, and" in verdict

    for cost, words in [(lambda e: 9 * e["cost"], "and"), (lambda e: e["optimal_cost"], "and not")]:
        record.scores[-1]["cost"] = record.scores[-1]["optimal_cost"]
        for own in (own for run, own in results.finished if run.agent == "aim-ahead"):
            own.scores[:] = [episode | {"cost": cost(episode)} for episode in own.scores]
        assert report_of(results).verdict.endswith(f"{words} clearly better than aim-ahead.")


def test_each_learner_has_a_film_of_its_worst_episode_and_a_published_row_has_none(
    tiny_suite, no_plots, write_module
):
    write_module("_left", LEFTWARD)
    write_module("_up", LEFTWARD.replace("return 1", "return 2"))
    agents, splits = ["_left:Agent", "_up:Agent"], ["blank-test", "wild-test"]
    results = Benchmark(suite_sweep(load_suite(), agents=agents, splits=splits)).run()
    tasks = {"task": ["wild-test/0", "wild-test/1"], "optimal_cost": [1, 3], "greedy_cost": [4, 4]}
    entry = dict(agent="theirs", representation="scene", trained_on="wild", variant="", given="")  # noqa: C408
    entry.update(split="wild-test", seed=0, steps=1, cpu_seconds=1, cost=[4, 4], lost=[0])
    lines = map(json.dumps, [{"splits": {"wild-test": tasks}}, entry | {"told_state": False}])
    Path("visual-v2.jsonl").write_text("\n".join(lines))

    page = report_of(results)
    assert "higher is better" in "".join(page.text)
    assert {"0.500", "50% lost", "0.250, lost"} <= set(map(str.strip, page.text))
    assert "theirs" not in page.verdict
    filmed = {star.split()[0]: film["task"] for film in page.films for star in film["stars"]}
    scores = results.table.set_index(["agent", "task"])["score"]
    assert {agent: scores[agent, task] for agent, task in filmed.items()} == {
        agent: scores[agent].min() for agent in agents
    }


def test_on_a_suite_the_curves_show_the_score(tiny_suite, write_module):
    write_module("_left", LEFTWARD)
    runs = suite_sweep(load_suite(), agents=["_left:Agent"], splits=["blank-test"])
    results = Benchmark(runs).run()
    axes, scores = plotted(results), results.table.groupby("agent", sort=False)["score"].mean()
    assert axes.get_ylabel() == "score"
    assert [line.get_ydata()[-1] for line in axes.lines] == pytest.approx(scores.tolist())
    assert axes.lines[-1].get_xdata().tolist() == [50_000, 100_000]


def test_a_film_finds_the_actions_that_an_earlier_release_didnt_store(learned, no_plots):
    def regrets_and_actions():
        steps = [s for f in report_of(learned).films for t in f["trackers"] for s in t["steps"]]
        return [step[2:] for step in steps], {step[1] for step in steps}

    stored = regrets_and_actions()
    for score in (score for record in learned.records.values() for score in record.scores):
        del score["actions"], score["regret_by_stage"]
    assert regrets_and_actions() == stored


def test_a_long_film_keeps_the_first_mistake(tmp_path, monkeypatch, no_plots):
    monkeypatch.chdir(tmp_path)
    # The target leaves for good at stage 102, so staying is first wrong at stage 101.
    task = Task(np.zeros((400, 10, 20), np.uint8), [(5, 5)] * 102 + [(15, 5)] * 298, region_size=10)
    (film,) = report_of(Benchmark(sweep([NamedTask("long", task)], agents=["stay"])).run()).films
    steps = dict(zip(film["stages"], film["trackers"][0]["steps"], strict=True))
    assert len(steps) == len(film["frames"]) < 90
    assert min(stage for stage in steps if steps[stage][2]) == 101
    assert steps[101] == [0, 4, 100, [1]]


@pytest.mark.parametrize(("against", "spread"), [("steps", 1), ("seconds", 1.2), ("seconds", 300)])
def test_the_plot_marks_only_learners_and_its_labels_are_apart(learned, against, spread):
    agents = [group.agent for group in learned.groups()]
    for run, record in learned.finished:
        for point in (point for curve in record.curves for point in curve):
            point["seconds"] = 0.0011 * spread ** agents.index(run.agent)
    axes = plotted(learned, against)
    figure = axes.figure
    figure.set_size_inches(5.2, 3.8)
    axes.get_legend().remove()
    figure.draw_without_rendering()
    if against == "steps":
        assert [line.get_marker() != "None" for line in axes.lines] == [False, False, True, False]
    for axis in (axes.xaxis, axes.yaxis):
        labels = [label for label in axis.get_ticklabels(which="both") if label.get_text()]
        boxes = [label.get_window_extent() for label in labels]
        assert len(boxes) > 1
        assert all(box.count_overlaps(boxes) == 1 for box in boxes)
