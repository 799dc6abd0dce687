import base64
import json
import re
from html.parser import HTMLParser
from pathlib import Path

import cv2
import gymnasium as gym
import numpy as np
import pytest

from agents.bench import Benchmark, NamedTask, clip_tasks, reference, suite_sweep, sweep
from agents.bench.plots import regret_figure
from agents.bench.report import write_report
from agents.bench.report_rows import rows_of
from agents.bench.report_splits import pick_episodes, split_view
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


def report_of(results):
    write_report(results, Path())
    return Page("report.html")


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
    assert [tag for tag, _ in page.tags if tag in ("img", "script")] == ["img"] * 2 + ["script"] * 2
    assert HOSTILE in page.text
    low, high = results.groups()[0].estimates["regret"].interval
    assert f"{low:,.0f}–{high:,.0f}" in page.text

    assert "0–0" not in page.text
    (film,) = page.films
    assert film["task"] == HOSTILE
    worst = max(results.rows(), key=lambda row: row["cost"])
    (steps,) = (
        t["steps"] for t in film["trackers"] if (t["place"], t["seed"]) == (0, worst["seed"])
    )
    assert named.task.lattice.positions[[step[0] for step in steps]].tolist() == worst["positions"]
    assert [step[1] for step in steps[:-1]] == worst["actions"]
    assert [step[2] for step in steps[:-1]] == worst["regret_by_stage"]
    assert len(film["frames"]) == 11
    assert alike(picture(film["frames"][7]), named.task.frames[7]) > 0.7

    assert read_rows()[-1]["task"] == read_rows()[-1]["given"] == f"'{HOSTILE}"
    for against in ("steps", "seconds"):
        assert Path(f"out/regret-by-{against}.pdf").read_bytes().startswith(b"%PDF")
    (axes,) = regret_figure(results.groups(), "steps").axes
    assert [text.get_text() for text in axes.get_legend().texts] == [
        "random",
        "_named:Agent on state",
    ]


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
    (film,) = (film for film in Page("out/report.html").films if "frames" in film)
    assert film["task"] == "shake/2"
    assert "view" not in film["trackers"][0]

    for tracker, wrapper in zip(
        film["trackers"][6:], (SceneObservation, PixelObservation), strict=True
    ):
        env = wrapper(gym.make("DragonflyTrack-v0", task=tiny_suite["shake"][2], preview=5))
        env.reset()
        observation = [env.step(1)[0] for _ in range(2)][-1]
        shown = picture(film["seen"][tracker["view"]["pictures"][2]])
        if wrapper is SceneObservation:
            shown = np.stack([shown[:, 66 * frame :][:, :64] for frame in range(6)])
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


def test_the_view_by_task_and_stage_has_the_profile_and_the_worst_episode(learned):
    own = [row for row in learned.rows() if row["agent"] == "_left:Agent"]
    ratios = sorted(row["cost"] / row["optimal_cost"] for row in own)
    shares = np.mean([np.divide(row["regret_by_stage"], row["optimal_cost"]) for row in own], 0)
    rows = rows_of(learned, [])
    view = split_view(rows, "", pick_episodes(rows))
    optimal, _, mine, *_ = view["lines"]
    assert "worst" not in optimal["picks"]
    assert [mine["picks"][kind].score for kind in ("typical", "worst")] == ratios[2:]
    assert mine["stages"]["bars"] == pytest.approx(100 * shares / shares.max(), abs=0.5)

    # Read off the logarithmic axis, the curve rises by a quarter at each of the four ratios.
    x, y = np.array(re.findall(r"H([\d.]+)V([\d.]+)", mine["profile"]), float).T
    places, ticks = np.array([(at, text.replace(",", "")) for at, text in view["ticks"]], float).T
    assert np.exp(np.interp(x, places, np.log(ticks))) == pytest.approx(ratios, rel=0.01)
    assert list(100 - y) == [25, 50, 75, 100]


def test_a_sweeps_report_adds_the_floors_and_marks_who_is_no_better(learned, no_plots, tiny_suite):
    page = report_of(learned)
    marked = {row["agent"]: bool(row["at_floor"]) for row in page.data["rows"]}
    assert [agent for agent in marked if marked[agent]] == ["_left:Agent"]
    assert list(marked)[-2:] == ["stay", "random"]
    assert "stay" not in {row["agent"] for row in learned.rows()}
    tasks = tiny_suite["validation"]
    costs = sorted(((task.targets - task.start) ** 2).sum() for task in tasks)
    assert f"{np.mean(costs[1:3]):,.0f}" in page.text


def test_each_learner_has_its_films_and_a_published_row_has_none(
    tiny_suite, no_plots, write_module, monkeypatch
):
    write_module("_left", LEFTWARD)
    write_module("_up", LEFTWARD.replace("return 1", "return 2"))
    agents, splits = ["_left:Agent", "_up:Agent"], ["blank-test", "wild-test"]
    results = Benchmark(suite_sweep(load_suite("visual-v2"), agents=agents, splits=splits)).run()
    tasks = {"task": ["wild-test/0", "wild-test/1"], "optimal_cost": [1, 3], "greedy_cost": [4, 4]}
    entry = dict(zip(reference.NAMES, ["theirs", "scene", "wild", ""], strict=True), given="")
    entry.update(split="wild-test", seed=0, steps=1, cpu_seconds=1, cost=[4, 4], lost=[0])
    lines = map(json.dumps, [{"splits": {"wild-test": tasks}}, entry])
    reference.reference_file("visual-v2").write_text("\n".join(lines))

    page = report_of(results)
    assert "higher is better" in "".join(page.text)
    assert {"0.500", "50% lost", "0.250, lost"} <= set(page.text)
    links = [attrs for tag, attrs in page.tags if tag == "a"]
    assert {int(link["data-place"]) for link in links} == set(range(8))
    for place, agent in enumerate(agents, 6):
        films = [page.films[int(a["data-film"])] for a in links if a["data-place"] == str(place)]
        for split, (typical, worst) in zip(splits, [films[:2], films[2:]], strict=True):
            own = [e for e in results.rows() if (e["agent"], e["split"]) == (agent, split)]
            ranked = [e["task"] for e in sorted(own, key=lambda e: e["score"])]
            assert (worst["task"], typical["task"]) == tuple(ranked[:2])
            assert "frames" in worst

    # Past the page's allowance, the films keep their paths and lose their footage.
    monkeypatch.setattr("agents.bench.films._PICTURE_BYTES", 1)
    lean = report_of(results).films
    assert ["frames" in film for film in lean] == [True] + [False] * (len(page.films) - 1)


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
    for place, group in enumerate(learned.groups()):
        for _, record in group.finished:
            for point in (*record.scores, *(point for curve in record.curves for point in curve)):
                point["seconds"] = 0.0011 * spread**place
    figure = regret_figure(learned.groups(), against)
    figure.set_size_inches(5.2, 3.8)
    (axes,) = figure.axes
    axes.get_legend().remove()
    figure.draw_without_rendering()
    if against == "steps":
        assert [line.get_marker() != "None" for line in axes.lines] == [False, False, True, False]
    for axis in (axes.xaxis, axes.yaxis):
        labels = [label for label in axis.get_ticklabels(which="both") if label.get_text()]
        boxes = [label.get_window_extent() for label in labels]
        assert len(boxes) > 1
        assert all(box.count_overlaps(boxes) == 1 for box in boxes)
