"""The report in Chromium, used as a reader would use it."""

import os
import shutil

import gymnasium as gym
import numpy as np
import pytest

from agents.bench import Benchmark, suite_sweep
from dragonfly_env import load_suite, q_values

webdriver = pytest.importorskip("selenium.webdriver")
Select = pytest.importorskip("selenium.webdriver.support.select").Select

CHROMIUM, DRIVER = shutil.which("chromium"), shutil.which("chromedriver")
pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not (CHROMIUM and DRIVER), reason="needs chromium and chromedriver"),
]

ACTIONS = "LEFT", "RIGHT", "UP", "DOWN", "STAY"
AGENTS = """
    class Late:
        def __init__(self, env):
            pass

        def learn(self, steps, progress):
            progress(steps)

        def act(self, observation, info):
            dx, dy = info["target"] - info["position"]
            if max(abs(dx), abs(dy)) < 6:
                return 4
            return int(dx > 0) if abs(dx) > abs(dy) else 2 + int(dy > 0)

    class Leftward(Late):
        def act(self, observation, info):
            return 0
"""


@pytest.fixture
def browser():
    options = webdriver.ChromeOptions()
    options.binary_location = CHROMIUM
    flags = [
        *("--headless", "--disable-gpu", "--window-size=1280,900", "--no-first-run"),
        *("--disable-quic", "--disable-background-networking", "--disable-component-update"),
        *("--disable-sync", "--force-prefers-reduced-motion"),
    ]
    is_root = hasattr(os, "geteuid") and os.geteuid() == 0
    for flag in flags + ["--no-sandbox"] * is_root:
        options.add_argument(flag)
    with webdriver.Chrome(options, webdriver.ChromeService(DRIVER)) as driver:
        yield driver
        assert driver.get_log("browser") == []


def test_a_reader_finds_where_each_learner_went_wrong(
    browser, tiny_suite, no_plots, write_module, tmp_path
):
    write_module("_mine", AGENTS)
    suite = load_suite("visual-v2")
    agents, splits = ["_mine:Leftward", "_mine:Late"], ["plain-test", "wild-test"]
    benchmark = Benchmark(suite_sweep(suite, agents=agents, splits=splits, seeds=2), out="out")
    episodes = list(benchmark.run().rows())
    benchmark.write()
    browser.get((tmp_path / "out/report.html").as_uri())

    def find(selector):
        return browser.find_element("css selector", selector)

    def following():
        return Select(find("#agent")).first_selected_option.text

    # The table fits, and says who is no better than doing nothing.
    assert browser.execute_script(
        "return [document.documentElement, ...document.querySelectorAll('.scrolls')]"
        ".every((each) => each.scrollWidth <= each.clientWidth)"
    )
    shaded = browser.find_elements("xpath", "//tr[td[contains(@class, 'at-floor')]]/th")
    assert "_mine:Leftward" in [each.text.split("\n")[0] for each in shaded]
    assert following().startswith("_mine:Late")

    # A worst episode's name opens its film, on that agent.
    Select(find("#split")).select_by_visible_text("wild-test")
    own = [e for e in episodes if (e["agent"], e["split"]) == (agents[0], "wild-test")]
    worst = min(own, key=lambda episode: episode["score"])
    link = find(".split:not([hidden]) tr:nth-child(7) td:nth-child(4) a")
    assert link.text == worst["task"]
    link.click()
    assert Select(find("#task")).first_selected_option.text.startswith(worst["task"])
    assert following().startswith(agents[0])
    assert find("#ring").size["width"] > 20
    assert find("#seen").get_property("naturalWidth") > 6 * 64

    # Stage by stage, it says what the env's own answer key says.
    task = suite["wild-test"][int(worst["cluster"])]
    env = gym.make(suite.env_id, task=task, **suite.observation)
    _, info = env.reset()
    mistakes = []
    for stage in range(len(worst["actions"])):
        values = q_values(env, info)
        best = np.isclose(values, values.max())
        names = " or ".join(np.array(ACTIONS)[best & info["action_mask"].astype(bool)])
        verdict = "which is optimal" if best[0] else f"and the optimal action is {names}."
        assert find("#move").text.startswith(f"It chose LEFT, {verdict}")
        mistakes += [stage] * (not best[0])
        find("#forward").click()
        *_, info = env.step(0)
    assert find("#move").text == f"It lost the target at stage {len(worst['actions'])}."
    find("#back").click()
    assert find("#shown").text == f"stage {len(worst['actions']) - 1}"
    find("#mistake").click()
    assert find("#shown").text == f"stage {mistakes[0]}"
    bars = browser.find_elements("css selector", "#moves rect:not(.now)")
    assert [bar.size["height"] >= 3 for bar in bars] == [True] * len(mistakes)

    # The choice of whom to follow outlasts a change of task.
    Select(find("#agent")).select_by_visible_text("exact-dp")
    for option in Select(find("#task")).options:
        option.click()
        assert following() == "exact-dp"
    assert not find("#mistake").is_enabled()
