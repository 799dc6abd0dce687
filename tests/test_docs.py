import re
import runpy
import shlex
import shutil
import subprocess
import sys
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import cv2
import numpy as np
import pytest
import typer

from agents.cli import app, main
from dragonfly_env import Task

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
ON_BENCHMARKS = "results", "paper", "ecosystem"  # Their flags are other programs'.
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```", re.MULTILINE | re.DOTALL)

# Examples run as they are typed, except that long ones are cut down, and nothing is downloaded.
SHORTER = {
    r"(ppo-cnn\"\)\.learn\()50_000": r"\g<1>1040",
    r"\.learn\(\d+_000\)": ".learn(256)",
    r"(\.learn\(|every=)(\d)000\b": r"\g<1>\g<2>00",
    r"task=range\(40\)": "task=range(4)",
    r"task_indices=range\(4\)": "task_indices=[0]",
    r'"CnnPolicy", (gym.make\("DragonflyTrackGame-v0"\))': r'"CnnPolicy", \1, n_steps=64',
    r'"DragonflyTrackGame-v0"(, split="blank-train")?\)': '"DragonflyTrackGame-v0", task=0)',
    r"(score_policy\(.*splits=\[.*\])\)": r"\1, quick=True)",
    r'"DragonflyTrackLive-v0"\)': '"DragonflyTrackLive-v0", task=0, clutter=0)',
    r"--tasks \d+-\d+": "--tasks 0",
    r"--test-tasks \d+-\d+": "--test-tasks 1",
    "facebook/dinov2-small": "pixels",
}
# A flag that is given again replaces the first.
SHORTER_FLAGS = {
    "bench --suite": "--quick --splits blank-validation",
    "bench": "--seeds 1 --jobs 1",
    "bench.*(ppo|PPO)": "--steps 1040",
    "probe --encoders": "--train-size 2 --test-size 1",
}


def examples(page):
    """The page's Python blocks and its commands, in order, as `(is_python, text)`."""
    found = []
    for language, text in BLOCK.findall(page.read_text(encoding="utf-8")):
        for long, short in SHORTER.items():
            text = re.sub(long, short, text)
        if language == "python":
            found.append((True, text))
        elif language in ("sh", ""):
            lines = text.replace("\\\n", "").splitlines()
            commands = (
                r"(dragonfly-track|cp|python -m benchmarks)\b"  # `.ci/run` runs the installs.
            )
            found += [(False, line) for line in lines if re.match(commands, line)]
    return found


def status_of(command, capfd, monkeypatch):
    program, *words = shlex.split(command, comments=True)
    if program == "cp":
        shutil.copy(ROOT / words[0], words[1])
        return 0
    if program == "python":  # A benchmark takes minutes, so only its flags are looked up.
        monkeypatch.setattr(sys, "argv", [words[1], "--help"])
        monkeypatch.delitem(sys.modules, words[1] + ".__main__", raising=False)
        with pytest.raises(SystemExit):
            runpy.run_module(words[1], run_name="__main__")
        known = re.findall(r"--[\w-]+", capfd.readouterr().out)
        return [word for word in words if word.startswith("--") and word not in known] or 0
    for pattern, flags in SHORTER_FLAGS.items():
        words += flags.split() if re.match(f"dragonfly-track {pattern}", command) else []
    with pytest.raises(SystemExit) as stop:
        main(words)
    return stop.value.code


@pytest.fixture(scope="module")
def footage(tmp_path_factory):
    """The `clip.mp4` and `boxes.txt` that the pages speak of."""
    folder, rng = tmp_path_factory.mktemp("footage"), np.random.default_rng(0)
    picture = next(Task.builtin(0).footage.stream(color=True))[200:712]
    video = cv2.VideoWriter(
        str(folder / "clip.mp4"), cv2.VideoWriter.fourcc(*"mp4v"), 30, (640, 512)
    )
    for frame in range(64):
        video.write(np.ascontiguousarray(picture[:, 5 * frame : 5 * frame + 640, ::-1]))
    video.release()
    corners = 150 + rng.normal(3, 3, (64, 2)).cumsum(axis=0)
    np.savetxt(folder / "boxes.txt", np.c_[corners, np.full((64, 2), 30)], "%.1f", ",")
    return folder


@pytest.mark.slow
@pytest.mark.parametrize("page", list(filter(examples, PAGES)), ids=lambda page: page.name)
@pytest.mark.usefixtures("one_thread")
def test_a_pages_examples_run(page, footage, tmp_path, monkeypatch, capfd):
    (tmp_path / "my_clips").mkdir()
    for file in footage.iterdir():
        shutil.copy(file, tmp_path)
        shutil.copy(file, tmp_path / f"my_clips/clip{file.suffix}")
    if saved := re.search(r"Save the first Python block as `(.*?)`", page.read_text("utf-8")):
        (tmp_path / saved[1]).write_text(next(text for python, text in examples(page) if python))
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "minari"))
    for module in "my_agent", "my_encoder":  # Other tests have modules of these names.
        monkeypatch.setitem(sys.modules, module, None)
        del sys.modules[module]
    namespace = {"__name__": "__main__"}
    for is_python, text in examples(page):
        if "minari" in text and sys.version_info < (3, 11):
            pytest.skip("the remaining examples need Minari 0.5.4, which needs Python 3.11")
        if is_python:
            exec(compile(text, str(page), "exec"), namespace)
        else:
            assert status_of(text, capfd, monkeypatch) == 0, text


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_a_pages_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / file if file else page
        assert target.exists()
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", t).lower().replace(" ", "-") for t in titles]


def test_the_manual_names_every_flag_and_no_other():
    commands = typer.main.get_command(app).commands.values()
    flags = {flag for command in commands for each in command.params for flag in each.opts}
    manual = "".join(page.read_text("utf-8") for page in PAGES if page.stem not in ON_BENCHMARKS)
    named = set(re.findall(r"(?<![\w-])--[a-z][\w-]*", manual))
    assert named - flags == {"--nthreads", "--memory-limit"}  # Dask's
    assert {flag for flag in flags - named if re.match("--(?!test-)", flag)} == set()


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text("utf-8")
    assert [page.name for page in PAGES[1:] if f"docs/{page.name}" not in readme] == []


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """The address of the built site. Its search needs a server."""
    folder = tmp_path_factory.mktemp("site")
    build = [sys.executable, "-m", "mkdocs", "build", "--quiet", "--site-dir", folder]
    subprocess.run(build, cwd=ROOT, check=True)
    handler = partial(SimpleHTTPRequestHandler, directory=folder)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.mark.slow
def test_the_site_finds_a_flag_and_keeps_a_scrolled_tables_names(site, browser, find):
    browser.implicitly_wait(60)
    for flag in "--train-on", "--resume":
        browser.get(f"{site}/index.html")
        find("[name=query]").send_keys(flag)
        link = browser.find_element("xpath", f"//a[.//mark[text()='{flag}']]")
        browser.get(link.get_attribute("href"))
        assert flag in find("article").text

    phone = {"width": 390, "height": 500, "deviceScaleFactor": 1, "mobile": True}
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", phone)
    browser.get(f"{site}/results.html")
    box = find(".md-typeset__scrollwrap")
    browser.execute_script("arguments[0].scrollTo(9999, 9999)", box)
    assert browser.execute_script("return document.documentElement.scrollWidth") == 390
    assert min(box.get_property("scrollLeft"), box.get_property("scrollTop")) > 100
    assert find("th:last-child").rect["y"] == pytest.approx(box.rect["y"], abs=1)
    name = find("tbody tr:last-child td").rect
    assert name["x"] == pytest.approx(box.rect["x"], abs=1)
    assert name["width"] < box.rect["width"] / 2
