"""Positions that mean "not seen", and the options `columns`, `origin` and `missing`."""

import re
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from dragonfly_env import InputError, load_task
from dragonfly_env.footage import GapWarning
from dragonfly_env.footage.tracks import read_track

FLIGHT = [[60 + 6 * i, 40 + 2 * i] for i in range(10)]
DLC = "scorer,m,m,m\nbodyparts,a,a,a\ncoords,x,y,likelihood\n"


def table(header, row, lost=None):
    """`row` for each frame of the flight, and `lost` in place of those of frames 4 and 5."""
    return header + "".join(
        (lost if lost and i in (4, 5) else row).format(i=i, n=i + 1, x=x, y=y, l=x - 5, t=y - 5)
        + "\n"
        for i, (x, y) in enumerate(FLIGHT)
    )


def assert_gap_is_crossed(load, text, **options):
    with pytest.warns(GapWarning, match="frames 4–5,"):
        assert load(text, 10, **options).targets.tolist() == FLIGHT


LAYOUTS = {
    "table": ("x,y\n", "{x},{y}", "@,@"),
    "decimal commas": ("x;y\n", "{x},0;{y},0", "@;@"),
    "bare": ("", "{x},{y}", "@,@"),
    "otb": ("", "{l},{t},10,10", "@,@,10,10"),
    "corners": ("xmin,ymin,xmax,ymax\n", "{x}e0,{y},{x}.2,{y}.2", "@,@,@,@"),
    "mot": ("", "{n},1,{l},{t},10,10,1,1,1", "{n},1,@,@,10,10,1,1,1"),
    "vot": ("", "{l},{t},{x},{y}.1,{x},{y},{x},{y}", "@,@,@,@,@,@,@,@"),
    "deeplabcut": (DLC, "{i},{x},{y},0.9", "{i},@,@,@"),
    "sleap": ("track,frame_idx,instance.score,a.x,a.y\n", ",{i},1,{x},{y}", ",{i},1,@,@"),
    "dltdv": ("pt1_cam1_U,pt1_cam1_V\n", "{x},{y}", "@,@"),
    "imagej": ("Track n°,Slice n°,X,Y\n", "1,{n},{x},{y}", "1,{n},@,@"),
}


@pytest.mark.parametrize("name", LAYOUTS)
@pytest.mark.parametrize(
    ("cell", "missing"),
    [
        ("-1", None),
        ("inf", None),
        ("-Inf", None),
        ("0", 0),
        ("-999", (-999, -999)),
        ("4e38", 4e38),
        ("lost", "Lost"),
    ],
)
def test_one_rule_for_not_seen_in_every_format(name, cell, missing, save):
    header, row, lost = LAYOUTS[name]
    track = read_track(save(table(header, row, lost.replace("@", cell))), missing=missing).track
    assert np.flatnonzero(~track.is_labeled).tolist() == [4, 5]


@pytest.mark.parametrize(
    ("header", "seen", "unseen"),
    [
        ("x,y,Visibility", "2", "0"),
        ("x,y,is_visible", "True", "False"),
        ("x,y,exists", "yes", "no"),
        ("x,y,missing", "0.000", "1.000"),
        ("x,y,out_of_view", "", "1"),
        ("head_x,head_y,head_visible", "1", "0"),
    ],
)
def test_a_column_may_say_what_was_not_seen(header, seen, unseen, load):
    assert_gap_is_crossed(load, table(header + "\n", "{x},{y}," + seen, "9,9," + unseen))


def test_a_share_that_is_visible_makes_no_gap(load):
    text = table("x,y,visibility\n", "{x},{y},0.4", "{x},{y},0")
    task = load(text, 10)
    assert task.targets.tolist() == FLIGHT
    assert task.notes[0] == "'visibility' is not true or false, so it makes no gaps."


def test_a_target_may_really_pass_through_the_corner(load):
    assert load("".join(f"{6 * i},{6 * i}\n" for i in range(9)), 9).targets[0].tolist() == [0, 0]
    boxes = "".join(f"{3 * i - 4},{3 * i - 4},20,20\n" for i in range(9))
    assert load(boxes, 9).targets[1].tolist() == [9, 9]


@pytest.mark.parametrize(
    ("header", "row", "columns"),
    [
        ("east,north\n", "{x},{y}", {"x": "east", "y": "north"}),
        ("Trial 3\nNorth (px);East (px)\n", "{y},0;{x},0", "x=east, y=NORTH"),
        ("east,north\n", "{x},{y}", {"x": 0, "y": np.int64(1)}),
        ("", "bird,seen,no,{y},{x}", "columns={'x': 4, 'y': 3}"),
        ("", "{n} 7 {x} {y} 1 1", "frame=0,id=1,x=2,y=3"),
        ("", "{l},{t},10,10", {"x": 0, "y": 1, "width": 2, "height": 3}),
        ("x,y,w,h\n", "{x},{y},10,10", {"cx": "x", "cy": "y", "w": "w", "h": "h"}),
        ("a,b,c,d\n", "{x},{y},{x}.4,{y}.4", {"x": "a", "y": "b", "x2": "c", "y2": "d"}),
        ("x,y,x,y\n", "1,1,{x},{y}", {"x": 2, "y": 3}),
        ("step,x,y\n", "{n},{x},{y}", {"frame": "step"}),
        ("frame,id,x,y\n", "7,{x},{x},{y}", {"frame": None, "id": None}),
    ],
)
def test_columns_reads_any_table(header, row, columns, load):
    assert load(table(header, row), 10, columns=columns).targets.tolist() == FLIGHT


def test_the_header_supplies_the_roles_that_columns_leaves_out(load):
    text = "frame,track,u,v,score\n4,a,32,44,1\n3,a,30,40,1\n3,b,9,9,1\n5,a,99,99,0.1\n"
    task = load(text, 9, columns={"x": "u", "y": "v"}, select="a", min_confidence=0.5)
    assert (task.frame_numbers.tolist(), task.targets.tolist()) == ([3, 4], [[30, 40], [32, 44]])


def test_columns_names_a_confidence_and_a_flag(load):
    text = (
        table("x,y,q,ok\n", "{x},{y},1,1", "9,9,{i},{i}")
        .replace("4,4", "0,1")
        .replace("5,5", "1,0")
    )
    assert_gap_is_crossed(
        load, text, columns={"confidence": "q", "visible": "ok"}, min_confidence=0.5
    )


@pytest.mark.parametrize(
    ("header", "row", "columns"),
    [
        ("east,north\n", "{x},{y}", "x=0,y=1"),
        ("n,row,col\n", "{i},{y},{x}", "x=col,y=row"),
        ("x,y,w\n", "{x},{y},3", "x=0,y=1"),
        ("frame,slice,x,y\n", "{i},1,{x},{y}", "frame=0"),
        ("", "{i}\t0\t1\t{x}.2\t{y}.1\t1", "frame=0,x=3,y=4"),
        ("", "{i}\t0\t1\t{x}.2\t{y}.1\t2", "frame=0,x=3,y=4"),
        ("", "{x},{y},0.9", "x=0,y=1"),
        ("", "{i},{x},{y},0.9", "frame=0,x=1,y=2"),
        ("", "0.{i},{x},{y},7", "x=1,y=2"),
        ("", "1,{i},{x},{y}", "frame=1,x=2,y=3"),
        ("", "{i},{x},{y},-3,2", "x=1,y=2"),
        ("", "{i},{x},{y},12,14,0.9", "x=1,y=2"),
        ("", "{x},{y},{x}.4,{y}.4", "x=0,y=1,x2=2,y2=3"),
        ("", "{x},{y}.2,1{i}0,20,50,{i}0", "x=0,y=1"),
        ("", "{n} 1 {x} {y} {x}.4 {y}.4 -1 -1 -1 -1", "frame=0,id=1,x=2,y=3,x2=4,y2=5"),
        pytest.param("", '0 {x} {y} {x}.4 {y}.4 {i} 0 0 1 "kite"', "frame=5,x=1,y=2", id="VATIC"),
        pytest.param("", "3 10 {i} {l} {t} 10 10 1", "frame=2,x=3,y=4,w=5,h=6", id="VIRAT"),
        pytest.param("", "7,{n},{x},{y},30,30,1,1,1", "frame=1,x=2,y=3", id="id first"),
        pytest.param("", "{i} 0 Car 0 0 1.5 {x} {y} 9 9 1.5", "frame=0,x=6,y=7", id="KITTI"),
    ],
)
def test_an_unknown_layout_is_shown_with_no_guess_and_columns_reads_it(header, row, columns, load):
    text = table(header, row)
    with pytest.raises(InputError, match="has no known layout") as refusal:
        load(text, 10)
    _, _, numbers, *shown, how_to = str(refusal.value).splitlines()
    cells = [re.findall(r'[^\s,"]+', line) for line in text.splitlines()]
    assert [line.split() for line in shown] == cells[: 3 + bool(header)]
    assert numbers.split() == list(map(str, range(len(cells[0]))))
    assert numbers.rindex(" ") == shown[0].rindex(" ")
    assert "columns={'frame': …, 'x': …, 'y': …}" in how_to
    assert not re.search(r"=['\d]|: \d", how_to)
    assert load(text, 10, columns=columns).targets.tolist() == FLIGHT


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("{x},{y},1{t},7{i}", "two objects"),
        ("0 0.{x} 0.{y} 0.06 0.08", "rows of 5 numbers"),
        ("{i},0.{i}", "a frame number and a time"),
        ("{n},1,{l},{t},10,10,kite", "'kite' is not a number"),
    ],
)
def test_a_file_with_no_header_must_look_like_what_it_is_read_as(row, cause, load):
    with pytest.raises(InputError, match=rf"(?s){cause}.*first rows.*columns="):
        load(table("", row), 10)


@pytest.mark.parametrize("options", [{}, {"frame_offset": 0}, {"frame_offset": 0, "max_gap": 99}])
@pytest.mark.parametrize(
    "text", ["1 0 59 0\n2 0 24 0\n3 25 59 2\n4 25 59 2\n", "1 0 9 0\n4 10 59 1\n"]
)
def test_no_option_that_a_refusal_names_makes_a_track_of_lifetimes(text, options, load):
    with pytest.raises(InputError, match="lifetimes") as refusal:
        load(text, 60, **options)
    assert "frame_offset" not in str(refusal.value)


def test_advice_on_a_guessed_layout_says_that_it_is_a_guess(load):
    with pytest.raises(InputError, match=r"(?s)frame_offset=.*first check.*x,y,w,h.*\n  55  35"):
        load(table("", "{l},{t},10,10"), 12)
    with pytest.raises(InputError, match="frame_offset=") as refusal:
        load(table("", "{l},{t},10,10"), 12, format="otb")
    assert "first check" not in str(refusal.value)


@pytest.mark.parametrize("separator", [" ", ","])
@pytest.mark.parametrize(
    ("row", "short", "columns"),
    [
        ("{i} 1 {l} {t} 10 10 kite", "{i} 0", "frame=0,x=2,y=3,w=4,h=5"),
        ("{i} 1 {l} {t} 10 10 kite", "{i} 1 9 9", "x=2,y=3,w=4,h=5"),
        ("{i} 1 7 {x} {y}", "{i} 0", "frame=0,id=2,x=3,y=4"),
        ("1 {x} {y} {i}", "0 0", "frame=3,x=1,y=2"),
        ("{x} {y}", "0", "x=0,y=1"),
    ],
)
def test_with_columns_a_short_row_is_a_gap(row, short, columns, separator, load):
    lines = table("", row, short).splitlines()
    lines[:2] = short.format(i=0), short.format(i=1)
    lines[7] += " 30 30 10 10 crow"
    with pytest.warns(GapWarning, match="frames 4–5,"):
        task = load("\n".join(lines).replace(" ", separator), 10, columns=columns)
    assert (task.frame_numbers[0], task.targets.tolist()) == (2, FLIGHT[2:])


def test_with_columns_the_first_position_may_come_late(load):
    text = "".join(f"{i} 0\n" for i in range(300)) + "300 1 30 40\n301 1 32 44\n"
    task = load(text, 302, columns="x=2,y=3")
    assert (task.frame_numbers[0], task.targets.tolist()) == (300, [[30, 40], [32, 44]])


def test_with_columns_a_count_above_the_rows_is_no_row(load):
    assert load(table("10\n", "{x} {y}"), 10, columns="x=0,y=1").targets.tolist() == FLIGHT


def test_with_columns_a_row_that_outgrows_its_header_is_refused(load):
    with pytest.raises(InputError, match=r"line 3: 4 cells where 2 belong.*decimal comma"):
        load("u,v\n30,40\n32,5,44,5\n", 2, columns="x=u,y=v")


@pytest.mark.parametrize(
    ("name", "seen", "unseen"),
    [
        ("not_visible", "0", "1"),
        ("isOccluded", "False", "True"),
        ("undetected", "no", "yes"),
        ("ball_visible", "1", "0"),
        ("not lost", "1", "0"),
        ("in view", "1", "0"),
    ],
)
def test_the_name_of_a_visible_column_says_which_value_is_unseen(name, seen, unseen, load):
    text = table(f"x,y,{name}\n", "{x},{y}," + seen, "9,9," + unseen)
    assert_gap_is_crossed(load, text, columns={"visible": name})


def test_a_format_overrules_a_doubt(load):
    assert load(table("", "{x},{y},1{t},7{i}"), 10, format="otb").targets[0].tolist() == [128, 75]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"columns": {"x": "east"}}, "a position is one of"),
        ({"columns": {"z": 1}}, "can't have 'z'.*The roles are"),
        ({"columns": {"x": -1, "y": 1}}, "a number from 0"),
        ({"columns": ["x", "y"]}, "columns can't be"),
        ({"columns": "x,y"}, "columns can't be"),
        ({"columns": {"x": "east", "y": "up"}}, "no column 'up'.\n.*\n.*\n  east  north"),
        ({"columns": {"x": 0, "y": 2}}, "no numbers in the given columns"),
        ({"columns": {"x": 0, "y": "east"}}, "two roles"),
        ({"columns": {"x": 0, "y": 1}, "format": "mot"}, "not both"),
        ({"origin": 4}, "origin must be"),
        ({"origin": (1, "2")}, "origin must be"),
        ({"missing": (1, 2, 3)}, "missing must be"),
    ],
)
def test_a_bad_option_is_explained(options, message, load):
    with pytest.raises(InputError, match=message):
        load(table("east,north\n", "{x},{y}"), 10, **options)


def test_origin_is_where_the_tracks_zero_lies_after_any_scale(load):
    text = "x,y\n-10,5\n15,-10\n"
    assert load(text, 2, origin=(40, 30)).targets.tolist() == [[30, 35], [55, 20]]
    upward = load(text, 2, origin=(100, 50), scale=2, y_axis="up")
    assert upward.targets.tolist() == [[80, 40], [130, 70]]


def test_without_a_track_the_error_says_what_works(load, blank_video, tmp_path):
    video = blank_video(40)
    for attempt in (
        lambda: load_task(video),
        lambda: load_task(video, tmp_path / "none.txt"),
        lambda: load("20,35,20,10\n", 40),
    ):
        with pytest.raises(InputError, match=r"keyframes.*max_gap=.*background=") as refusal:
            attempt()
        assert "frame_offset" not in str(refusal.value)
    with pytest.warns(GapWarning):
        task = load("frame,x,y\n0,20,50\n39,98,50\n", 40, max_gap=39)
    assert task.targets[:, 0].tolist() == list(range(20, 100, 2))


@pytest.mark.slow
def test_threads_that_read_workbooks_leave_the_warning_filters_alone(workbook, save):
    path, filters = save(workbook([["x", "y"], *FLIGHT * 20])), list(warnings.filters)
    with ThreadPoolExecutor(4) as pool:
        tracks = list(pool.map(lambda _: read_track(path).track.points.tolist(), range(12)))
    assert tracks == [FLIGHT * 20] * 12
    assert warnings.filters == filters
