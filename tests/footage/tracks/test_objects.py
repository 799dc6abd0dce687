"""Tables of several animals."""

import pytest

from dragonfly_env import InputError
from dragonfly_env.footage.tracks import read_track

A = [[20 + 6 * i, 10 + 2 * i] for i in range(10)]
B = [[150 + 2 * i, 90 - 3 * i] for i in range(10)]


def table(header, *rows):
    fields = [
        {"i": i, "a": "{},{}".format(*a), "b": "{},{}".format(*b), "odd": i % 2, "even": 1 - i % 2}
        | {"wider": "{}.4,{}.4".format(*a)}
        for i, (a, b) in enumerate(zip(A, B, strict=True))
    ]
    return "\n".join([header, *(row.format(**own) for own in fields for row in rows)])


@pytest.mark.parametrize(
    ("text", "first", "second"),
    [
        (table("x1,y1,x2,y2,x3,y3", "{a},9,9,{b}"), 1, 3),
        (table("x0,y0,x1,y1", "{a},{b}"), 0, 1),
        (table("X1,Y1,ProbId1,X2,Y2,ProbId2", "{a},NaN,{b},NaN"), 1, 2),
        (
            table("xHead,yHead,xBody,yBody,imageNumber,id", "9,9,{a},{i},0", "9,9,{b},{i},1"),
            "0/body",
            "1/body",
        ),
        (table("Frame,Arena,Ind,X,Y", "{i},0,0,{a}", "{i},0,1,{b}"), 0, 1),
        (table("Frame,Arena,Ind,X,Y", "{i},0,0,{a}", "{i},0,1,9,9", "{i},1,0,{b}"), "0/0", "1/0"),
        (table("time,fish,x,y", "0.{i},Nemo,{a}", "0.{i},Dory,{b}"), "nemo", "dory"),
        (table("id,x,y,frame,track", "{odd},{a},{i},1", "{even},{b},{i},2"), 1, 2),
        (table("frame,id,who,x,y", "{i},-1,p,{a}", "{i},-1,q,{b}"), "p", "q"),
        (table("id,frame,Ind,x,y", "{i}0,{i},4,{a}", "{i}1,{i},5,{b}"), 4, 5),
        (table("frame,id,bodypart,x,y", "{i},7,head,{a}", "{i},7,tail,{b}"), "7/head", "tail"),
        (table("head_cam1_U,head_cam1_V,pt2_cam1_U,pt2_cam1_V", "{a},{b}"), "head", "pt2"),
    ],
    ids=lambda value: str(value).split("\n")[0],
)
def test_each_animal_can_be_selected_and_none_is_picked_silently(text, first, second, load):
    with pytest.raises(InputError, match="Pick one with select="):
        load(text, 10)
    assert load(text, 10, select=first).targets.tolist() == A
    assert load(text, 10, select=second).targets.tolist() == B


@pytest.mark.parametrize(
    "text",
    [
        table("x1,y1", "{a}"),
        table("frame,x,y,frame", "{i}.0,{a},{i}.0"),
        table("frame,id,head_x,head_y", "{i},3,{a}"),
        table("frame,x,y,vel_x,vel_y", "{i},{a},1,1"),
        table("cx,cy,x1,y1,x2,y2", "{a},1,1,{b}"),
        table("frame,x,y,area", "{i},{a},5", "{i},{a},6"),
        table("frame,head_cam1_x,head_cam1_y", "{i},{a}"),
    ],
    ids=lambda text: text.split("\n")[0],
)
def test_one_animal_needs_no_selection(text, load):
    assert load(text, 10).targets.tolist() == A


def test_two_pairs_that_move_apart_may_be_two_animals(load):
    text = table("x1,y1,x2,y2", "{a},{b}")
    with pytest.raises(InputError, match=r"may be two objects.*select=1"):
        load(text, 10)
    assert load(text, 10, select=2).targets.tolist() == B
    box = load(text, 10, columns={"x": 0, "y": 1, "x2": 2, "y2": 3})
    assert box.targets[0].tolist() == [85, 50]


@pytest.mark.parametrize(("speed", "growth"), [(6, 0), (0, 2), (1, 1)])
def test_a_true_box_between_two_pairs_is_read_as_one(speed, growth, load):
    centers = [(60 + speed * i, 10 + growth * i) for i in range(10)]
    rows = [f"{x - 2 * r},{50 - r},{x + 2 * r},{50 + r}" for x, r in centers]
    task = load("\n".join(["x1,y1,x2,y2", *rows]), 10)
    assert task.targets.tolist() == [[x, 50] for x, _ in centers]


def test_points_beside_x_and_y_are_mentioned_and_can_be_selected(load, save):
    text = table("x,y,tail_x,tail_y", "{a},{b}")
    assert "'tail'" in load(text, 10).notes[0]
    assert load(text, 10, select="tail").targets.tolist() == B
    assert read_track(save(text)).objects == ("",)
    with pytest.raises(InputError, match="also has x and y columns for '2'"):
        load(table("x,y,x2,y2", "{a},{b}"), 10)
    assert load(table("x,y,x2,y2", "{a},{b}"), 10, columns="x=0,y=1").targets.tolist() == A


@pytest.mark.parametrize(
    ("header", "row", "other"),
    [
        ("x,y,cx,cy", "{b},{a}", "x,y"),
        ("X center,Y center,x,y", "{a},{b}", "x,y"),
        ("cx,cy,x_centroid,y_centroid", "{a},{b}", "centroid"),
        ("x,y,xmin,ymin,xmax,ymax", "{b},{a},{wider}", "x,y"),
    ],
)
def test_no_pair_of_x_and_y_is_dropped_without_a_note(header, row, other, load):
    text = table(header, row)
    task = load(text, 10)
    assert task.targets.tolist() == A
    assert f"also has x and y columns for '{other}'" in task.notes[0]
    assert load(text, 10, select=other).targets.tolist() == B


def test_animals_that_follow_one_another_are_joined_only_on_request(load):
    text = "frame,Ind,x,y\n0,a,30,40\n1,a,32,44\n2,b,90,40\n3,b,92,44\n"
    with pytest.raises(InputError, match="select=: 'a', 'b'"):
        load(text, 4)
    assert len(load(text, 4, columns={"id": None}, allow_jumps=True).targets) == 4
    assert load(text, 4, select="b").targets.tolist() == [[90, 40], [92, 44]]


def test_unassigned_detections_leave_the_other_ids_as_they_are(load):
    text = table("frame,id,rank,x,y", "{i},1,0,{a}", "{i},2,1,{b}", "{i},-1,2,5,5", "{i},-1,3,9,9")
    assert load(text, 10, select=1).targets.tolist() == A


@pytest.mark.parametrize(
    "second",
    [["Time (s)", "X (px)", "Y (px)"], ["Name", "X", "Y", "Size"], ["Time (s)", "Angle (°)"]],
    ids=str,
)
def test_one_table_under_another_is_refused_as_that(second, workbook, save):
    first, rows = ["Time (s)", "X (px)", "Y (px)"], [[0, 30, 40], [0.1, 32, 44]]
    sheet = [["Marker A"], first, *rows, [], ["Marker B"], second, *rows]
    with pytest.raises(InputError, match=r"one table under another.* line 7"):
        read_track(save(workbook(sheet)))
