"""Small tracks in the layouts of real tools, for videos whose targets are at known places."""

import ast
import re

import pytest

from dragonfly_env import InputError, load_task

pytestmark = pytest.mark.filterwarnings("ignore::dragonfly_env.footage.GapWarning")

TREX = {"scale": 10, "y_axis": "down"}
TWO = "2 objects. Pick one with select="
LAYOUT = "no known layout.*columns={'frame': …"
# For each file: what it is refused with, if it is, and the options that then give its target.
CASES = {
    "animalta.csv": (TWO, {"select": 0}),
    "anti_uav.json": (None, {}),
    "argus-xypts.csv": (TWO, {"select": "cam1", "y_axis": "up"}),
    "deeplabcut_cropped.csv": (None, {"origin": (40, 30)}),
    "deeplabcut_undetected.csv": (None, {}),
    "dltdv_named-xypts.csv": (TWO, {"select": "head"}),
    "fasttrack.txt": ("4 objects", {"select": "0/body"}),
    "idtracker.txt": (TWO, {"select": 1}),
    "kinovea.xlsx": ("one table under another", None),
    "mot_corners.txt": (LAYOUT, {"columns": "frame=0,id=1,x=2,y=3,x2=4,y2=5"}),
    "one_animal.csv": (None, {}),
    "toxtrac.txt": (LAYOUT, {"columns": "frame=0,x=3,y=4"}),
    "trackdf.csv": (TWO, {"select": 1}),
    "trackmate6.csv": ("no row of units.*scale=", {"scale": 1 / 0.65}),
    "tracknet.csv": (None, {}),
    "trex_frame_twice.csv": ("'cm'.*scale=.*y_axis=", TREX),
    "trex_inf.csv": ("'cm'.*scale=.*y_axis=", TREX),
    "two_animals.csv": ("two objects.*select=1", {"select": 1}),
    "yolo.txt": (LAYOUT, {"columns": "cx=1,cy=2,w=3,h=4", "scale": (320, 240)}),
    "square/count_per_frame.txt": (LAYOUT, {"columns": "frame=0,x=2,y=3,w=4,h=5"}),
    "square/deeplabcut_unlikely.csv": ("frames 20–27.*min_confidence=0.5", {"min_confidence": 0.5}),
    "square/ethovision.xlsx": ("'cm'", {"scale": 5, "origin": (160, 120), "y_axis": "up"}),
    "square/eztrack_late_start.csv": (None, {}),
    "square/eztrack_regions.csv": (None, {}),
    "square/flag_not_visible.csv": ("'not_visible' is '1'", {"columns": "hidden=not_visible"}),
    "square/flag_out_of_frame.csv": ("'out_of_frame' is '1'", {"columns": "hidden=out_of_frame"}),
    "square/flag_seen.csv": ("'seen' is '0'", {"columns": "visible=seen"}),
    "square/flag_valid.csv": ("'valid' is '0'", {"columns": "visible=valid"}),
    "square/kinovea_cm.txt": ("centimeters", {"scale": 5, "origin": (60, 200), "y_axis": "up"}),
    "square/kinovea_sections.xlsx": ("one table under another", None),
    "square/kitti.txt": (LAYOUT, {"columns": "frame=0,id=1,x=6,y=7,x2=8,y2=9", "select": 0}),
    "square/lineage.txt": ("lifetimes", None),
    "square/scale_no_y_axis.csv": ("'cm'.*y_axis=", {"scale": 5, "y_axis": "up"}),
    "square/t_skips.csv": ("columns={'frame': 't'}", {"columns": {"frame": "t"}}),
    "square/t_two_animals.csv": ("'t' repeats.*add a column named id", None),
    "square/t_two_animals_id.csv": (TWO, {"select": 1, "columns": {"frame": "t"}}),
    "square/two_animals_apart.csv": ("two objects.*select=1", {"select": 1}),
    "square/vatic.txt": (LAYOUT, {"columns": "frame=5,x=1,y=2,x2=3,y2=4"}),
    "square/via.csv": (LAYOUT, None),
    "square/zeros_for_lost.csv": (r"frames 20–27.*missing=\(0, 0\)", {"missing": (0, 0)}),
}


@pytest.fixture
def load_case(data):
    """Loads a case, or another `track` for its video, and checks every target."""

    def load_case(name, track=None, **options):
        path = data / "cases" / name
        task = load_task(path.with_name("clip.mp4"), track or path, **options)
        x, y, dx, dy = (60, 200, 3, -2) if "square" in name else (60, 70, 6, 2)
        assert task.targets.tolist() == [[x + dx * i, y + dy * i] for i in task.frame_numbers]

    return load_case


def test_every_file_is_listed(data):
    files = {path.relative_to(data / "cases") for path in (data / "cases").rglob("*.*")}
    assert {path.as_posix() for path in files if path.suffix != ".mp4"} == set(CASES)


@pytest.mark.parametrize("name", CASES)
def test_a_case_gives_its_target_or_says_what_it_needs(name, load_case):
    refusal, options = CASES[name]
    if refusal:
        with pytest.raises(InputError, match=f"(?s){refusal}"):
            load_case(name)
    if options is not None:
        load_case(name, **options)


@pytest.mark.parametrize("name", [n for n in CASES if re.search("flag|unlikely|zeros|skips", n)])
def test_every_option_that_a_refusal_spells_out_gives_the_target(name, load_case):
    with pytest.raises(InputError) as refusal:
        load_case(name)
    offers = re.findall(r"(\w+)=(\{.*?\}|\(.*?\)|\d+(?:\.\d+)?)", str(refusal.value))
    assert offers
    for option, value in offers:
        load_case(name, **{option: ast.literal_eval(value)})


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("t_skips.csv", {"frame_offset": 0}),
        ("t_two_animals.csv", {"columns": {"frame": None}}),
        ("t_two_animals.csv", {"columns": {"frame": "t"}}),
        ("t_two_animals_id.csv", {"select": 1, "frame_offset": 0}),
        ("scale_no_y_axis.csv", {"scale": 5}),
        ("kinovea_cm.txt", {"scale": 5, "y_axis": "up"}),
    ],
)
def test_options_that_leave_a_case_open_are_refused_too(name, options, load_case):
    with pytest.raises(InputError):
        load_case(f"square/{name}", **options)


def test_two_animals_with_one_clock_load_once_they_have_ids(data, save, load_case):
    header, *rows = (data / "cases/square/t_two_animals.csv").read_text().splitlines()
    track = save("\n".join([f"{header},id", *(f"{row},{i % 2}" for i, row in enumerate(rows))]))
    with pytest.raises(InputError, match="frame_offset="):
        load_case("square/t_two_animals.csv", track, select=0)
    load_case("square/t_two_animals.csv", track, select=0, frame_offset=0)
