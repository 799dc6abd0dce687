import re
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest

from dragonfly_env import Task

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLE = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)


def examples(page):
    return EXAMPLE.findall(page.read_text(encoding="utf-8"))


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


# Minari asks for an author, an address and a link with each data set.
@pytest.mark.filterwarnings("ignore:`.*` is set to None:UserWarning")
@pytest.mark.parametrize("page", list(filter(examples, PAGES)), ids=lambda page: page.name)
def test_a_pages_python_runs(page, footage, tmp_path, monkeypatch):
    for file in footage.iterdir():
        (tmp_path / file.name).write_bytes(file.read_bytes())
    (tmp_path / "my_clips").mkdir()
    for file in footage.iterdir():
        (tmp_path / f"my_clips/clip{file.suffix}").write_bytes(file.read_bytes())
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "minari"))
    namespace = {"__name__": "__main__"}
    for example in examples(page):
        if "import minari" in example and sys.version_info < (3, 11):
            pytest.skip("the last example needs Minari 0.5.4, which needs Python 3.11")
        exec(compile(example, str(page), "exec"), namespace)
    assert len(namespace) > 2


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_pages_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / file if file else page
        assert target.exists()
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", t).lower().replace(" ", "-") for t in titles]


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text("utf-8")
    assert [page.name for page in PAGES[1:] if f"docs/{page.name}" not in readme] == []
