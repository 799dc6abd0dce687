"""Files in the layouts that each tool's exporter writes."""

import io
import json
import random
import zipfile

import h5py
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from dragonfly_env import InputError, load_task
from dragonfly_env.footage import GapWarning
from dragonfly_env.footage.tracks import read_track

POINTS = [[30, 40], [32, 44]]


def archive(members):
    with zipfile.ZipFile(stream := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as zipped:
        for name, content in members.items():
            zipped.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED)
    return stream.getvalue()


def test_argus_asks_which_way_y_grows(load):
    header = "Track 1_cam_1_x,Track 1_cam_1_y,Track 1_cam_2_x,Track 1_cam_2_y,remark\n"
    text = header + "30,60,1,1,\n32,56,1,1,lands\n"
    with pytest.raises(InputError, match=r"y_axis='up' \(as in Argus"):
        load(text, 2, select="track_1_cam_1")
    assert load(text, 2, select="cam_1", y_axis="up").targets.tolist() == POINTS


@pytest.fixture
def two_cameras(save, blank_video):
    rows = "".join(f"9,9,{30 + row},40\n" for row in range(6))
    track = save("pt1_cam1_U,pt1_cam1_V,pt1_cam2_U,pt1_cam2_V\n" + rows, "trial-xypts.csv")

    def load(offsets, select="cam2", **options):
        save(offsets, "trial-offsets.csv")
        return load_task(blank_video(6), track, select=select, **options)

    return load


@pytest.mark.parametrize(
    "offsets",
    [
        "cam1_offset,cam2_offset\n0,0\n0,-2.000000\nNaN,NaN\n0,-2\n",
        "camera_1,camera_2\n0,-2\n0,0\n",
    ],
)
def test_dltdvs_offsets_shift_each_camera(offsets, two_cameras):
    # DLTdv shows frame row + offset, so row 2 belongs to the second camera's frame 0.
    assert two_cameras(offsets).targets[:, 0].tolist() == [32, 33, 34, 35]
    assert len(two_cameras(offsets, "cam1").targets) == 6
    assert two_cameras(offsets, frame_offset=0).targets[0, 0] == 30


@pytest.mark.parametrize("offsets", ["cam2_offset\n1\n1\n2\n", "cam2_offset\n1.5\n", "a,b\n1,2\n"])
def test_offsets_that_are_unclear_are_refused_until_one_is_given(offsets, two_cameras):
    with pytest.raises(InputError, match="Give frame_offset="):
        two_cameras(offsets)
    assert two_cameras(offsets, frame_offset=1).frame_numbers[0] == 1


def test_trackmate_with_no_row_of_units_is_refused_until_it_is_scaled(load):
    text = "ID,TRACK_ID,QUALITY,POSITION_X,POSITION_Y,FRAME\n0,0,5,15,20,0\n1,0,5,16,22,1\n"
    with pytest.raises(InputError, match="scale="):
        load(text, 2)
    assert load(text, 2, scale=2).targets.tolist() == POINTS


def test_mot_with_a_frame_0_is_asked_about_for_every_object(load):
    text = "0,1,5,5,9,9,1,1,1\n1,1,5,5,9,9,1,1,1\n2,2,20,35,20,10,1,1,1\n3,2,22,39,20,10,1,1,1\n"
    with pytest.raises(InputError, match=r"has a frame 0.*frame_offset=1"):
        load(text, 4, select=2)
    assert load(text, 4, select=2, frame_offset=1).frame_numbers.tolist() == [2, 3]
    assert load(text, 4, select=2, frame_offset=0).frame_numbers.tolist() == [1, 2]


@pytest.mark.parametrize(
    ("track", "beside", "row"),
    [
        ("gt/gt.txt", "img1", "{frame},1,{x},-20,76,140,1,1,0.8"),
        ("gt/gt.txt", "seqinfo.ini", "{frame},1,{x},-20,76,140,1,1,0.8"),
        ("groundtruth_rect.txt", "img", "{x},-20,76,140"),
    ],
)
def test_a_benchmarks_own_layout_is_no_guess(track, beside, row, blank_video, save, tmp_path):
    (tmp_path / "gt").mkdir()
    path = save("\n".join(row.format(frame=i + 1, x=20 + i) for i in range(6)), track)
    with pytest.raises(InputError, match="may be two objects"):
        load_task(blank_video(6), path)
    (tmp_path / beside).touch()
    assert load_task(blank_video(6), path).targets.tolist() == [[58 + i, 50] for i in range(6)]


def eztrack(*runs):
    """A row for each of the frames in each run, on which the animal is at (60 + frame, 40)."""
    rows = [f"a.mp4,{run[0]}.0,{frame - run[0]},{60 + frame},40" for run in runs for frame in run]
    return "\n".join(["File,Start_Frame,Frame,X,Y", *rows])


@pytest.mark.parametrize("options", [{}, {"frame_offset": 20}, {"columns": "x=X,y=Y"}], ids=str)
@pytest.mark.parametrize("runs", [[range(20, 50)], [range(20, 26), range(26, 50)]], ids=len)
def test_eztracks_frames_count_from_its_start_frame(runs, options, load):
    task = load(eztrack(*runs), 60, **options)
    assert task.frame_numbers.tolist() == list(range(20, 50))
    assert task.targets[:, 0].tolist() == list(range(80, 110))


def test_a_row_with_no_start_frame_is_not_guessed_at(load):
    with pytest.raises(InputError, match="line 2: '' is not a frame number"):
        load(eztrack(range(20, 50)).replace("20.0", "", 1), 60)


def test_a_start_frame_moves_no_frames_that_are_the_videos_already(load):
    assert load(eztrack(range(20, 50)), 30).frame_numbers[0] == 0
    assert load("start_frame,frame,x,y\n5,5,30,40\n5,6,32,44\n", 20).frame_numbers[0] == 5


@pytest.mark.parametrize(("yes", "no"), [("True", "False"), ("1", "0"), ("1.0", "")])
def test_eztracks_regions_are_no_box(yes, no, load):
    rows = [f"30,40,{yes},{no},{no},{yes}", f"32,44,{no},{no},{yes},{no}"]
    assert load("\n".join(["X,Y,left,right,top,bottom", *rows]), 2).targets.tolist() == POINTS


def test_ethovision_is_asked_for_its_scale_and_its_axes(load, workbook):
    names = ["Trial time", "X center", "Y center", "X nose", "Y nose"]
    rows = [["s", "cm", "cm", "cm", "cm"], [0, -14, 2, -12, 2], [0.04, -13.6, 1.2, -11.6, 1.2]]
    content = workbook([["Number of header lines:", "4"], [" "], names, *rows])
    for given in ({}, {"scale": 5}, {"scale": 5, "origin": (100, 50)}):
        with pytest.raises(InputError, match=r"scale=.*y_axis=.*origin="):
            load(content, 2, **given)
    for select, shift in ((None, 0), ("center", 0), ("nose", 10)):
        task = load(content, 2, scale=5, origin=(100, 50), y_axis="up", select=select)
        assert (task.targets - (shift, 0)).tolist() == POINTS


def test_a_users_row_replaces_sleaps_prediction(load):
    header = "track,frame_idx,instance.score,a.x,a.y,a.score\n"
    text = header + "t,0,nan,30,40,\nt,0,0.9,99,9,0.9\nt,1,0.9,99,9,0.9\nt,1,,32,44,\n"
    assert load(text, 2).targets.tolist() == POINTS
    with pytest.raises(InputError, match="more than one position for frame 1"):
        load(text + "t,1,0.8,50,50,0.8\n", 2)


def test_only_a_stitched_deeplabcut_table_may_end_early(load, pandas_table):
    rows = "bodyparts,a,a\ncoords,x,y\n3,30,40\n4,32,44\n"
    assert load("scorer,m,m\nindividuals,i,i\n" + rows, 9).frame_numbers.tolist() == [3, 4]
    stitched = pandas_table([("m", "i", "a", "x"), ("m", "i", "a", "y")], POINTS)
    assert load(stitched, 9).targets.tolist() == POINTS
    with pytest.raises(InputError, match="has 2 frames"):
        load("scorer,m,m\n" + rows, 9)


def test_anti_uav_marks_absence_in_three_ways(load):
    boxes = [[20, 35, 20, 10], [], [0, 0, 0, 0], [90, 9, 9, 9], [28, 35, 20, 10]]
    text = json.dumps({"exist": [1, 1, 1, 0, 1], "gt_rect": boxes}, indent=2)
    with pytest.warns(GapWarning, match="frames 1–3"):
        assert load(text, 5).targets[:, 0].tolist() == [30, 32, 34, 36, 38]


def test_a_line_of_json_above_a_table_is_a_title(load):
    assert load('{"fps":30}\nx,y\n30,40\n32,44\n', 2).targets.tolist() == POINTS


def cvat(*tracks, meta=""):
    return f'<?xml version="1.0"?><annotations><meta>{meta}</meta>{"".join(tracks)}</annotations>'


def boxes(first, attributes):
    shapes = (
        f'<box frame="{first + i}" xtl="{x - 5}" ytl="{y - 5}" xbr="{x + 5}" ybr="{y + 5}"/>'
        for i, (x, y) in enumerate(POINTS)
    )
    return f"<track {attributes}>{''.join(shapes)}</track>"


SKELETON = '<track id="1" label="fly">{}</track>'.format(
    "".join(
        f'<skeleton frame="{frame}"><points label="head" outside="0" points="{x},{y}"/>'
        f'<points label="tail" outside="{frame}" points="9,9"/></skeleton>'
        for frame, (x, y) in enumerate(POINTS)
    )
)


def test_cvats_zip(load):
    content = archive({"annotations.xml": cvat(boxes(0, 'id="0"')), "images/frame_0.png": ""})
    assert load(content, 2).targets.tolist() == POINTS


def test_each_point_of_a_cvat_skeleton_is_an_object(load, save):
    tail = read_track(save(cvat(SKELETON)), select="tail")
    assert tail.objects == ("1/fly/head", "1/fly/tail")
    assert_array_equal(tail.track.is_labeled, [True, False])
    assert load(cvat(SKELETON), 2, select="1/head").targets.tolist() == POINTS
    with pytest.raises(InputError, match="select=: '0', '1/fly/head'"):
        load(cvat(boxes(0, 'id="0"'), SKELETON), 2)


def test_a_cvat_shape_with_a_bad_value_is_named(save):
    with pytest.raises(InputError, match="<box> of track '4/fly' at frame '0' has a missing"):
        read_track(save(cvat(boxes(0, 'id="4" label="fly"').replace("xtl", "left"))))


def test_a_cvat_mask_stands_for_its_box(save):
    mask = '<mask frame="0" rle="0, 200" left="20" top="35" width="20" height="10"/>'
    assert read_track(save(cvat(f"<track>{mask}</track>"))).track.points.tolist() == POINTS[:1]


def test_a_cvat_project_has_a_size_and_a_first_frame_for_each_video(load):
    def task(number, subset, width):
        return (
            f"<task><id>{number}</id><name>{number}.mp4</name><size>10</size><subset>{subset}"
            "</subset><start_frame>4</start_frame><frame_filter>step=2</frame_filter><segments>"
            f"<segment><id>99</id></segment></segments><original_size><width>{width}</width>"
            "<height>100</height></original_size></task>"
        )

    tasks = task(7, "Test", 200) + task(8, "Train", 400) + task(9, "Train", 200)
    # Video 9 follows video 8, which spans 4 + 2 × 10 frames.
    tracks = [boxes(first, f'id="{i}" task_id="{7 + i}"') for i, first in enumerate([4, 4, 28])]
    text = cvat(*tracks, meta=f"<project><id>1</id><tasks>{tasks}</tasks></project>")
    for select in ("7.mp4", 2):
        assert load(text, 24, select=select).frame_numbers.tolist() == [4, 5]
    with pytest.raises(InputError, match="made on a 400×100 video"):
        load(text, 24, select="8.mp4")


@pytest.mark.parametrize(
    ("content", "kind"),
    [
        (archive({"gt/gt.txt": "1,2", "gt/labels.txt": ""}), r"ZIP archive \('gt/gt.txt'"),
        (archive({"X.npy": "", "Y.npy": ""}), r"NumPy \.npz"),
        (archive({"mimetype": "", "content.xml": ""}), "OpenDocument"),
        ('{"images": [], "annotations": [{"bbox": [1, 2, 3, 4]}]}', "JSON.*the keys 'images'"),
        ('[\n  {\n    "x": 1\n  }\n]', "only Anti-UAV.*no keys"),
        ("[[1, 2], [3, 4]]", "only Anti-UAV.*no keys"),
        ('{"x": 1}\n{"x": 2}\n', "only Anti-UAV.*Extra data"),
        ('{"gt_rect": [[1, 2, 3, 4], [1, 2', "can't be read as JSON"),
        ('```json\n{"gt_rect": [[1, 2, 3, 4]]}\n```', "can't be read as JSON"),
        ('{"gt_rect": [[1, 2, 3, 4], [1, 2]]}', "the box of frame 1"),
        ('{"gt_rect": [[1, 2, 3, 4]], "exist": [1, 1]}', "for each of the 1 boxes"),
        (b"\x89PNG\r\n\x1a\n", "an image, and masks aren't read"),
        ("0 2001 2 375 1242 WSV:2d;1O10000O10000O1\n", "no known layout"),
        ("<annotation><object><bndbox/></object></annotation>", "XML with no <track>"),
        (b"\x80\x04\x95", "a pickle"),
        (b"\x1f\x8b\x08", "compressed"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_any_other_file_is_refused_as_what_it_is(content, kind, save):
    with pytest.raises(InputError, match=kind):
        read_track(save(content))


def test_yolos_folder_of_labels_is_refused_with_advice_that_works(save, load):
    for frame in range(2):
        folder = save(f"0 0.{15 + frame} 0.{40 + 4 * frame} 0.1 0.1\n", f"clip_{frame}.txt").parent
    with pytest.raises(InputError, match=r"YOLO.*frame, id, cx, cy, w and h.*scale="):
        read_track(folder)
    joined = "frame,id,cx,cy,w,h\n0,0,0.15,0.40,0.1,0.1\n1,0,0.16,0.44,0.1,0.1\n"
    assert load(joined, 2, scale=(200, 100)).targets.tolist() == POINTS


@pytest.mark.parametrize("name", ["labels.v001.SLP", "renamed.h5"])
def test_a_sleap_project_is_told_what_to_export(name, tmp_path):
    with h5py.File(tmp_path / name, "w") as store:
        store["instances"] = store["frames"] = [0]
    with pytest.raises(InputError, match=r"SLEAP project.*Export Analysis CSV"):
        read_track(tmp_path / name)


@pytest.mark.parametrize("given", [{}, {"scale": 1}, {"scale": 1, "y_axis": "up"}], ids=str)
def test_kinoveas_text_never_loads_as_pixels_by_accident(given, load):
    text = "#Kinovea Trajectory data export\n#T X Y\n\n# Marker 1\n0,00 30 60\n0,03 32 56\n"
    with pytest.raises(InputError, match="centimeters unless it was saved in pixels"):
        load(text, 2, **given)
    assert load(text, 2, scale=1, y_axis="up", origin=(0, 100)).targets.tolist() == POINTS


def test_a_folder_of_masks_is_refused_as_that(save):
    with pytest.raises(InputError, match="Segmentation masks"):
        read_track(save("", "00000.png").parent)


@pytest.mark.slow
def test_a_damaged_zip_gives_the_right_track_or_none(save):
    whole, rng = archive({"annotations.xml": cvat(boxes(0, 'id="0"'))}), random.Random(0)
    outcomes = set()
    for _ in range(300):
        content = np.frombuffer(whole, np.uint8).copy()
        content[rng.randrange(len(whole))] ^= 1 << rng.randrange(8)
        try:
            outcomes.add(str(read_track(save(content.tobytes())).track.points.tolist()))
        except InputError:
            outcomes.add("refused")
    assert outcomes == {"refused", "[[30.0, 40.0], [32.0, 44.0]]"}
