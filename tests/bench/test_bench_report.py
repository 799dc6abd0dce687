import base64
import json
import re
from html.parser import HTMLParser
from pathlib import Path

import cv2
import numpy as np

from agents.bench import Benchmark, NamedTask, clip_tasks, sweep
from agents.bench.plots import regret_figure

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
    assert [tag for tag, _ in page.tags if tag in ("img", "script")] == ["img", "img", "script"]
    assert HOSTILE in page.text
    low, high = results.groups()[0].estimates["regret"].interval
    assert f"{low:.0f}–{high:.0f}" in page.text

    film = json.loads(re.search(r"const film = (.*);", "".join(page.text))[1])
    assert film["task"] == HOSTILE
    assert film["trackers"][0]["path"] == next(results.rows())["positions"]
    pictures = [base64.b64decode(url.partition(",")[2]) for url in film["frames"]]
    shown = cv2.imdecode(np.frombuffer(pictures[7], np.uint8), cv2.IMREAD_GRAYSCALE)
    assert len(pictures) == 11
    assert np.corrcoef(shown.ravel(), named.task.frames[7].ravel())[0, 1] > 0.7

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
