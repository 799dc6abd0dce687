"""A track must move as a real thing does, and the advice of a refusal must lead to the flight."""

import ast
import re

import numpy as np
import pytest

from dragonfly_env import InputError

pytestmark = pytest.mark.filterwarnings("ignore::dragonfly_env.footage.GapWarning")

FLIGHT = np.array([(20 + 2 * i, 20 + i) for i in range(40)])
RANDOM = np.random.default_rng(0).integers((100, 0), (200, 100), (40, 2))
JUNK = {"fixed": np.full((40, 2), (170, 10)), "random": RANDOM, "drifting": FLIGHT + np.r_[90, 0]}
LOST = {
    "run": range(12, 20),
    "one": [12],
    "start": range(6),
    "end": range(34, 40),
    "flicker": range(10, 22, 2),
}


def table(points, lost=(), column="", values=("", "")):
    rows = [f"{i},{x},{y},{values[i in lost]}" for i, (x, y) in enumerate(points)]
    return "\n".join([f"frame,x,y,{column}", *rows])


def spoiled(junk, lost):
    return np.where(np.isin(range(40), lost)[:, np.newaxis], junk, FLIGHT)


def offers(load, text):
    """The options that a refusal offers, with the first value of each."""
    with pytest.raises(InputError, match="jumps by") as refusal:
        load(text, 40)
    found = re.findall(r"(\w+)=(\{.*?\}|\(.*?\)|True|\d+(?:\.\d+)?)", str(refusal.value))
    return {name: ast.literal_eval(value) for name, value in reversed(found)}


def assert_on_the_flight(task):
    assert task.targets.tolist() == FLIGHT[task.frame_numbers].tolist()


@pytest.mark.parametrize("lost", LOST)
@pytest.mark.parametrize("junk", JUNK)
@pytest.mark.parametrize(
    ("column", "values", "option"),
    [
        ("gesehen", ("1", "0"), "columns"),
        ("bad", ("False", "True"), "columns"),
        ("not_visible", ("", "1"), "columns"),
        ("likelihood", ("0.97", "0.02"), "min_confidence"),
    ],
)
def test_every_mend_that_is_offered_gives_the_flight(column, values, option, junk, lost, load):
    text = table(spoiled(JUNK[junk], LOST[lost]), LOST[lost], column, values)
    found = offers(load, text)
    assert found.pop("allow_jumps")
    assert option in found
    for name, value in found.items():
        assert_on_the_flight(load(text, 40, **{name: value}))


@pytest.mark.parametrize("lost", [*LOST.values(), range(5, 30)], ids=str)
@pytest.mark.parametrize("marker", [(0, 0), (199.125, 99)])
def test_a_position_that_stands_for_not_seen_is_named(marker, lost, load):
    text = table(spoiled(marker, lost))
    assert offers(load, text)["missing"] == marker
    assert_on_the_flight(load(text, 40, missing=marker, max_gap=25))


def test_even_a_short_leap_to_zero_is_refused(load):
    hovering = np.full((40, 2), 8)
    hovering[20:23] = 0
    assert offers(load, table(hovering))["missing"] == (0, 0)


def test_a_column_of_words_that_marks_the_rows_is_named(load):
    text = table(spoiled(RANDOM, LOST["run"]), LOST["run"], "status", ("ok", "gone"))
    with pytest.raises(InputError, match="frames 12–19, column 'status' is 'gone'"):
        load(text, 40)


def test_the_advice_keeps_the_columns_that_were_given(load):
    text = table(spoiled(RANDOM, LOST["run"]), LOST["run"], "ok", "10").replace("x,y", "u,v")
    with pytest.raises(InputError, match=r"columns={'x': 'u', 'y': 'v', 'visible': 'ok'}"):
        load(text, 40, columns="x=u,y=v")


def test_a_cut_is_refused_unless_jumps_are_allowed(load):
    points = spoiled(JUNK["drifting"], range(25, 40))
    assert offers(load, table(points)) == {"stop_frame": 25, "first_frame": 25, "allow_jumps": True}
    assert load(table(points), 40, allow_jumps=True).targets.tolist() == points.tolist()


def test_a_line_is_drawn_across_a_jump_only_on_request(load):
    points = spoiled(JUNK["drifting"], range(25, 40)).astype(float)
    points[22:25] = np.nan
    found = offers(load, table(points))
    assert found == {"stop_frame": 22, "first_frame": 25, "allow_jumps": True, "max_gap": 3}
    with pytest.raises(InputError, match="max_gap=3"):
        load(table(points), 40, allow_jumps=True)
    assert len(load(table(points), 40, allow_jumps=True, max_gap=3).targets) == 40


def test_two_animals_that_take_turns_are_refused(load):
    with pytest.raises(InputError, match="several objects take turns, add a column named id"):
        load(table(spoiled(JUNK["drifting"], range(0, 40, 2))), 40)


def test_a_dart_and_far_keyframes_are_no_jumps(load):
    dart = np.c_[20 + 30 * np.clip(np.arange(40) - 10, 0, 4), np.full(40, 50)]
    assert load(table(dart), 40).targets.tolist() == dart.tolist()
    keyframes = "frame,x,y\n" + "".join(f"{8 * i},{20 + 60 * (i % 2)},50\n" for i in range(5))
    assert load(keyframes, 40).targets[[8, 12], 0].tolist() == [80, 50]
