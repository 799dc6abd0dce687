import os
import shutil
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from hypothesis import settings

from agents.bench.trial import isolated
from dragonfly_env import Task

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_configure(config):
    """Parallel workers inherit one thread each. Thread pools that share cores are very slow."""
    if config.getoption("numprocesses", None):
        os.environ.setdefault("OMP_NUM_THREADS", "1")


@pytest.fixture(autouse=True, scope="session")
def own_disk_cache(tmp_path_factory):
    """The tests leave the user's cache alone. Parallel workers share one of their own."""
    folder = tmp_path_factory.getbasetemp()
    if "PYTEST_XDIST_WORKER" in os.environ:
        folder = folder.parent
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("DRAGONFLY_CACHE", str(folder / "cache"))
        patch.delenv("DRAGONFLY_CACHE_GIB", raising=False)
        yield


@pytest.fixture(autouse=True)
def wide_terminal(monkeypatch):
    """No message is wrapped, whatever the terminal that the tests run in."""
    monkeypatch.setenv("COLUMNS", "400")


@pytest.fixture
def one_thread():
    """One thread and seeded generators, so that training takes the same course each time."""
    with isolated(0):
        yield


@pytest.fixture(scope="session")
def data():
    """The folder of real clips and track files, which aren't part of the project."""
    folder = os.environ.get("DRAGONFLY_DATA")
    if not folder:
        pytest.skip("set DRAGONFLY_DATA to a folder with clips/ and tracks/ (docs/development.md)")
    return Path(folder).resolve()


@pytest.fixture(scope="session")
def make_task():
    """Makes a small task from a seed: frames of noise, and a target that outruns a tracker."""

    def make(seed=0, *, stages=6, width=52, height=43, region_size=10, color=False):
        rng = np.random.default_rng(seed)
        frames = rng.integers(0, 256, (stages, height, width, 3)[: 3 + color], np.uint8)
        steps = rng.normal(0, region_size, (stages, 2))
        targets = rng.uniform(0, (width, height)) + steps.cumsum(axis=0)
        return Task(frames, targets.clip(0, (width - 1, height - 1)), region_size=region_size)

    return make


@pytest.fixture(scope="session")
def make_env(make_task):
    """Makes `DragonflyTrack-v0` on a small task, or on one for each of several seeds."""

    def make(*seeds, stages=6, **options):
        tasks = [make_task(seed, stages=stages) for seed in seeds or [0]]
        return gym.make("DragonflyTrack-v0", task=tasks, **options)

    return make


@pytest.fixture(scope="session")
def random_task(make_task):
    """A small task whose target takes one of three places at each stage."""
    task, rng = make_task(5), np.random.default_rng(5)
    outcomes = task.targets[:, np.newaxis] + rng.integers(-12, 13, (6, 3, 2))
    return task.with_targets(outcomes, probabilities=rng.dirichlet(np.ones(3), 6))


@pytest.fixture
def browser():
    """Headless Chromium, which must end with nothing in its console."""
    webdriver = pytest.importorskip("selenium.webdriver")
    chromium, chromedriver = shutil.which("chromium"), shutil.which("chromedriver")
    if not (chromium and chromedriver):
        pytest.skip("needs chromium and chromedriver")
    options = webdriver.ChromeOptions()
    options.binary_location = chromium
    flags = [
        *("--headless", "--disable-gpu", "--window-size=1280,900", "--no-first-run"),
        *("--disable-quic", "--disable-background-networking", "--disable-component-update"),
        *("--disable-sync", "--force-prefers-reduced-motion"),
    ]
    is_root = hasattr(os, "geteuid") and os.geteuid() == 0
    for flag in flags + ["--no-sandbox"] * is_root:
        options.add_argument(flag)
    with webdriver.Chrome(options, webdriver.ChromeService(chromedriver)) as driver:
        yield driver
        assert driver.get_log("browser") == []


@pytest.fixture
def find(browser):
    return lambda selector: browser.find_element("css selector", selector)
