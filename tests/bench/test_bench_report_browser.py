"""The report in Chromium, used as a reader would use it."""

import gymnasium as gym
import numpy as np
import pytest

from agents.bench import Benchmark, NamedTask, suite_sweep, sweep
from dragonfly_env import Task, load_suite, q_values

Select = pytest.importorskip("selenium.webdriver.support.select").Select

pytestmark = pytest.mark.slow

ACTIONS = "LEFT", "RIGHT", "UP", "DOWN", "STAY"
AGENTS = """
    import numpy as np

    class Late:
        def __init__(self, env):
            pass

        def learn(self, steps, progress):
            progress(steps)

        def act(self, scene):
            dy, dx = np.argwhere(scene[0, 2:] == scene[0, 2:].max()).mean(axis=0) - (30, 32)
            if max(abs(dx), abs(dy)) < 5:
                return 4
            return int(dx > 0) if abs(dx) > abs(dy) else 2 + int(dy > 0)

    class Leftward(Late):
        def act(self, scene):
            return 0
"""


@pytest.fixture
def episodes(browser, tiny_suite, no_plots, write_module, tmp_path):
    """Opens the report of two learners, and returns its episodes."""
    write_module("_mine", AGENTS)
    agents, splits = ["_mine:Late", "_mine:Leftward"], ["plain-test", "wild-test"]
    runs = suite_sweep(load_suite(), agents=agents, splits=splits, seeds=2)
    benchmark = Benchmark(runs, out="out")
    table = benchmark.run().table
    benchmark.write()
    browser.get((tmp_path / "out/report.html").as_uri())
    return table


def test_a_reader_finds_who_is_best_and_where_each_learner_went_wrong(browser, find, episodes):
    def following():
        return Select(find("#agent")).first_selected_option.text

    # The table fits, and says who is best, and who is no better than doing nothing.
    assert browser.execute_script(
        "return [document.documentElement, ...document.querySelectorAll('.scrolls')]"
        ".every((each) => each.scrollWidth <= each.clientWidth)"
    )
    assert find("#verdict").text.startswith("Of your agents, the best is _mine:Late on scene")
    names = browser.find_elements("css selector", "th[scope=row]")
    bold = [each for each in names if each.value_of_css_property("font-weight") == "700"]
    assert [each.text.split("\n")[0] for each in bold] == ["_mine:Late"]
    shaded = browser.find_elements("xpath", "//tr[td[contains(@class, 'at-floor')]]/th")
    assert "_mine:Leftward" in [each.text.split("\n")[0] for each in shaded]

    # A worst episode's name opens its film, on that agent.
    Select(find("#split")).select_by_visible_text("wild-test")
    own = episodes.query("agent == '_mine:Leftward' and split == 'wild-test'")
    worst = own.loc[own["score"].idxmin()]
    link = find(".split:not([hidden]) tr:nth-child(9) a")
    assert link.text == worst["task"]
    link.click()
    assert Select(find("#task")).first_selected_option.text == worst["task"]
    assert following().startswith("_mine:Leftward")
    assert find("#ring").size["width"] > 20

    # In each frame that it saw, the ring is on the bright spot.
    task = load_suite()["wild-test"][int(worst["cluster"])]
    env = gym.make("DragonflyTrackGame-v0", task=task)
    scene, info = env.reset()
    rings = browser.find_elements("css selector", "#seen circle")
    places = [[64 * float(ring.get_attribute(axis)) for axis in ("cy", "cx")] for ring in rings]
    inside = [(place, frame) for place, frame in zip(places, scene, strict=True) if max(place) < 62]
    brightness = [frame[int(y), int(x)] for (y, x), frame in inside if min(y, x) > 2]
    assert (len(brightness) > 1, min(brightness)) == (True, 255)

    # Stage by stage, it says what the env's own answer key says.
    mistakes, end = [], len(worst["actions"])
    for stage in range(end):
        values = q_values(env, info)
        best = np.isclose(values, values.max())
        names = " or ".join(np.array(ACTIONS)[best & info["action_mask"].astype(bool)])
        verdict = "which is optimal" if best[0] else f"and the optimal action is {names}."
        assert find("#move").text.startswith(f"It chose LEFT, {verdict}")
        mistakes += [stage] * (not best[0])
        find("#forward").click()
        *_, info = env.step(0)
    # The film ends where the target is lost.
    find("#forward").click()
    assert find("#move").text == f"It lost the target at stage {end}."
    assert (find("#shown").text, end < 6) == (f"stage {end}", True)
    find("#mistake").click()
    assert find("#shown").text == f"stage {mistakes[0]}"
    bars = browser.find_elements("css selector", "#moves rect")
    assert [bar.size["height"] >= 3 for bar in bars] == [True] * len(mistakes)
    pointer, bar = find("#now").rect, bars[0].rect
    assert pointer["y"] >= bar["y"] + bar["height"] - 1
    assert bar["x"] < pointer["x"] + pointer["width"] / 2 < bar["x"] + bar["width"]

    # The choice of whom to follow outlasts a change of task.
    Select(find("#agent")).select_by_visible_text("exact-dp")
    for option in Select(find("#task")).options:
        option.click()
        assert following() == "exact-dp"
    assert not find("#mistake").is_enabled()


def test_on_a_dark_phone_a_scrolled_table_keeps_its_header_and_its_names(browser, find, episodes):
    def brightness(name):
        color = find("body").value_of_css_property(name)
        return int(color.partition("(")[2].partition(",")[0])

    assert brightness("color") < 60 < 200 < brightness("background-color")
    phone = {"width": 390, "height": 500, "deviceScaleFactor": 1, "mobile": True}
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", phone)
    dark = {"features": [{"name": "prefers-color-scheme", "value": "dark"}]}
    browser.execute_cdp_cmd("Emulation.setEmulatedMedia", dark)
    assert brightness("background-color") < 60 < 200 < brightness("color")
    assert browser.execute_script("return document.documentElement.scrollWidth") == 390

    box = find(".scrolls")
    browser.execute_script("arguments[0].scrollTo(999, 999)", box)
    assert min(box.get_property("scrollLeft"), box.get_property("scrollTop")) > 20
    assert find(".scrolls thead th:last-child").rect["y"] == pytest.approx(box.rect["y"], abs=1)
    assert find(".scrolls tbody tr:last-child th").rect["x"] == pytest.approx(box.rect["x"], abs=1)


def test_a_long_film_says_that_it_skips_stages(browser, find, no_plots, tmp_path):
    task = Task(np.zeros((400, 10, 20), np.uint8), [(5, 5)] + [(15, 5)] * 399, region_size=10)
    benchmark = Benchmark(sweep([NamedTask("long", task)], agents=["stay"]), out=tmp_path / "out")
    benchmark.run()
    benchmark.write()
    browser.get((tmp_path / "out/report.html").as_uri())
    assert "it shows 81 of the task's 400" in find("#skips").text
