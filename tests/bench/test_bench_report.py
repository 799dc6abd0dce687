import base64
import json
import re
import shlex
from html.parser import HTMLParser
from pathlib import Path

import cv2
import gymnasium as gym
import numpy as np
import pytest

from agents.bench import Benchmark, NamedTask, clip_tasks, sweep
from agents.bench._reporting.losses import episodes_by_split, loss_view
from agents.bench.plots import regret_figure
from dragonfly_env.wrappers import PixelObservation, SceneObservation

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
    def films(self):
        return json.loads(next(text for text in self.text if text.startswith('{"films"')))["films"]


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
    assert all(link.startswith("data:") for link in links)
    assert [tag for tag, _ in page.tags if tag in ("img", "script")] == ["img"] * 2 + ["script"] * 2
    assert HOSTILE in page.text
    low, high = results.groups()[0].estimates["regret"].interval
    assert f"{low:,.0f}–{high:,.0f}" in page.text

    assert "0–0" not in page.text
    (film,) = page.films
    assert film["task"] == HOSTILE
    assert film["trackers"][0]["path"] == max(results.rows(), key=lambda r: r["cost"])["positions"]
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
    flags = ["--suite", "visual-v1", "--splits", "shake", "--out", "out"]
    assert "can't animate 'shake/9'" in bench(*flags, "--animate", "shake/9").err
    mine = ["--agents", "_left:Agent", "--representations", "scene,pixels"]
    assert bench(*flags, *mine, "--animate", "shake/2").status == 0
    (film,) = Page("out/report.html").films
    assert film["task"] == "shake/2"
    assert film["trackers"][0]["seen"] is None

    for tracker, wrapper in zip(
        film["trackers"][6:], (SceneObservation, PixelObservation), strict=True
    ):
        env = wrapper(gym.make("DragonflyTrack-v0", task=tiny_suite["shake"][2], preview=5))
        env.reset()
        observation = [env.step(1)[0] for _ in range(2)][-1]
        shown = picture(film["seen"][tracker["seen"][2]])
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
    flags = ["--suite", "visual-v1", "--splits", "shake", "--out", "out"]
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


def test_the_view_by_task_and_stage_names_the_worst_episode(learned):
    rows = [row for row in learned.rows() if row["agent"] == "_left:Agent"]
    worst = max(rows, key=lambda row: row["cost"] / row["optimal_cost"])
    shares = np.mean([np.divide(row["regret_by_stage"], row["optimal_cost"]) for row in rows], 0)
    optimal, _, mine, _ = loss_view(episodes_by_split(learned.groups())[""])["rows"]
    assert not optimal["worst"]
    assert (mine["worst"][1], mine["regret"]) == (worst["task"], f"{worst['regret']:,.0f}")
    assert len(mine["dots"]) == 4
    assert mine["stages"]["bars"] == pytest.approx(shares / shares.max(), abs=1e-3)


def test_the_plot_marks_only_learners_and_its_labels_are_apart(learned):
    figure = regret_figure(learned.groups(), "steps")
    figure.draw_without_rendering()
    (axes,) = figure.axes
    assert [line.get_marker() != "None" for line in axes.lines] == [False, False, True, False]
    boxes = [label.get_window_extent() for label in axes.get_yticklabels()]
    assert len(boxes) > 2
    assert all(box.count_overlaps(boxes) == 1 for box in boxes)


def test_the_tutorials_commands_run_as_typed(
    bench, tiny_suite, no_plots, write_module, checkout, read_rows
):
    page = (checkout / "docs/tutorial.md").read_text(encoding="utf-8")
    write_module("my_agent", re.search(r"```python\n(.*?)```", page, re.DOTALL)[1])
    commands = re.findall(r"^dragonfly-track bench (.*--quick.*)", page, re.MULTILINE)
    assert [bench(*shlex.split(command), "--steps", 50).status for command in commands] == [0, 0]
    mine = [row["split"] for row in read_rows("trial/scores.csv") if row["trained_on"]]
    assert mine == ["train", "validation", "validation-shake", "validation-shake - validation"]
