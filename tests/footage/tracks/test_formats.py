import os
import sys

import h5py
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from dragonfly_env import InputError, load_task
from dragonfly_env.footage.tracks import read_track
from dragonfly_env.footage.tracks.reading import FORMATS as ALL

# MATLAB's files are binary, and have tests of their own.
FORMATS = [name for name in ALL if name != "matlab"]
NAN = [np.nan, np.nan]


@pytest.mark.parametrize("name", FORMATS)
@pytest.mark.parametrize("is_named", [False, True])
def test_each_format_is_recognized_and_read(name, is_named, samples, load):
    text, select = samples[name]
    offset = 0 if name == "cvat" else None
    task = load(text, 2, select=select, format=name if is_named else None, frame_offset=offset)
    assert task.targets.tolist() == [[30, 40], [33, 44]]


SAVINGS = {
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "bom": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.replace(",", "\t").encode("utf-16"),
    "utf-16 with no bom": lambda text: text.encode("utf-16-le"),
    "windows-1252": lambda text: text.encode("cp1252"),
    "decimal comma": lambda text: text.replace(",", ";").replace(".5", ",5").replace("0.", "0,"),
    "padded": lambda text: text.replace(",", ", "),
    "quoted": lambda text: '"' + text.strip().replace(",", '","').replace("\n", '"\n"') + '"',
    "blank lines": lambda text: "\n" + text.replace("\n", "\n  \n"),
    "title": lambda text: "Flight 3 of 12\n,,,\n" + text + ",,,\n",
    "comments": lambda text: f'# 5" lens, x and y in px\n# 2024\n{text}# end\n',
    "fence": lambda text: f"```csv\n{text}```\n",
    "trailing separator": lambda text: text.replace("\n", ",\n"),
    "moved right": lambda text: "".join(f",{line}" for line in text.splitlines(True)),
    "upper case": str.upper,
}


@pytest.mark.parametrize("name", sorted(set(FORMATS) - {"antiuav", "cvat"}))
def test_the_way_that_a_table_was_saved_changes_nothing(name, samples, save, workbook):
    text, select = samples[name]
    clean = read_track(save(text), select=select)
    contents = {saving: change(text) for saving, change in SAVINGS.items()}
    contents["xlsx"] = workbook([["Notes"]], [line.split(",") for line in text.splitlines()])
    for saving, content in contents.items():
        reading = read_track(save(content), select=select)
        track = reading.track
        assert reading.format == clean.format, saving
        assert track.points[track.is_labeled].tolist() == [[30, 40], [32.5, 44]], saving
        assert_array_equal(track.frames, clean.track.frames, saving)


@pytest.mark.parametrize(
    ("select", "message"),
    [
        (None, "4 objects. Pick one with select=: 'fly/tail', 'fly/head', 'bee/tail', 'bee/head'"),
        ("tail", "fits 2 .* 'fly/tail', 'bee/tail'"),
        ("wing", "fits none .* 'fly/tail', 'fly/head'"),
    ],
)
def test_a_selection_that_picks_no_single_object_lists_them(select, message, samples, save):
    with pytest.raises(InputError, match=message):
        read_track(save(samples["sleap"][0]), select=select)


def test_an_unknown_format_lists_the_known(save):
    with pytest.raises(InputError, match=r"format must be one of .*'lasot'"):
        read_track(save("1,2\n"), format="yolo")


@pytest.mark.parametrize(
    ("name", "flags"), [("absence.label", "0\n1\n0\n0\n"), ("out_of_view.txt", "0,1,0,0")]
)
def test_absence_files_and_junk_boxes_mark_frames_as_missing(name, flags, save):
    track = save("10,10,4,4\n10,10,4,4\n1,1,-1,-1\n20,10,4,4\n")
    save(flags, name)
    assert_array_equal(read_track(track).track.points, [[12, 12], NAN, NAN, [22, 12]])
    save(flags + ",0", name)
    with pytest.raises(InputError, match="for each of the 4 boxes"):
        read_track(track)


def test_vot_mixes_codes_points_boxes_polygons_and_masks(save):
    # The mask's window is 4×3 at (10, 20), and its 1s are columns 1–2 of rows 1–2.
    text = "1\n5,6\n10,20,4,6\n0,0,8,0,8,4,0,4\nm10,20,4,3,5,2,2,2,1\nNaN,NaN,NaN,NaN\nm0,0,0,0,0\n"
    expected = [NAN, [5, 6], [12, 23], [4, 2], [12, 22], NAN, NAN]
    assert_array_equal(read_track(save(text)).track.points, expected)


def test_a_polygon_of_whole_numbers_is_not_taken_for_mot(save):
    reading = read_track(save("1,1,9,1,12,5,9,9,2,9\n2,1,9,1,12,5,9,9,2,9\n"))
    assert (reading.format, reading.track.points[0].tolist()) == ("VOT", [6.5, 5])


def test_mot_ignores_rows_with_a_confidence_of_zero(save):
    text = "1,1,10,10,4,4,1,-1,-1,-1\n2,1,10,10,4,4,0,-1,-1,-1\n3,1,10,10,4,4,-1,-1,-1,-1\n"
    assert read_track(save(text)).track.is_labeled.tolist() == [True, False, True]


def test_dltdv_needs_the_direction_of_y(load):
    text = "pt1_cam1_X,pt1_cam1_Y\n30,10\n32,20\n"
    with pytest.raises(InputError, match="y_axis='up'"):
        load(text, 2)
    assert load(text, 2, y_axis="up").targets.tolist() == [[30, 90], [32, 80]]
    assert load(text, 2, y_axis="down").targets.tolist() == [[30, 10], [32, 20]]


def test_trackmate_in_microns_needs_a_scale(samples, load):
    text = samples["trackmate"][0].replace("pixel", "micron")
    with pytest.raises(InputError, match=r"'micron'.*scale="):
        load(text, 2)
    assert load(text, 2, scale=2).targets.tolist() == [[60, 80], [65, 88]]


LABELS = (
    "scorer,,,me,me\nbodyparts,,,snout,snout\ncoords,,,x,y\n"
    "labeled-data,v,img012.png,32,44\nlabeled-data,v,img010.png,30,40\n"
)


def test_deeplabcut_labels_go_by_number_in_a_video_and_by_name_in_a_folder(load, save, tmp_path):
    import cv2

    assert load(LABELS, 20, frame_stride=2).frame_numbers.tolist() == [10, 12]
    for name in ("img003.png", "img010.png", "img012.png"):
        cv2.imwrite(str(tmp_path / name), np.zeros((60, 60), np.uint8))
    task = load_task(tmp_path, save(LABELS))
    assert (task.frame_numbers.tolist(), task.targets.tolist()) == ([1, 2], [[30, 40], [32, 44]])


def test_deeplabcut_labels_of_two_videos_are_refused(save):
    with pytest.raises(InputError, match="more than one video"):
        read_track(save(LABELS.replace(",v,", ",w,", 1)))


COLUMNS = [("net", part, axis) for part in ("snout", "尾") for axis in ("x", "y", "likelihood")]


def test_deeplabcut_predictions_in_hdf5(pandas_table, save):
    track = read_track(save(pandas_table(COLUMNS, np.arange(12).reshape(2, 6))), select="尾").track
    assert (track.points.tolist(), track.confidence.tolist()) == ([[3, 4], [9, 10]], [5, 11])


def test_deeplabcut_labels_in_hdf5(tmp_path):
    with h5py.File(tmp_path / "labels.h5", "w") as store:
        group = store.create_group("df_with_missing")
        group.attrs.update(pandas_type="frame", nblocks=1, block0_items_nlevels=3)
        group["axis1"] = np.array([b"v/img004.png", b"v/img009.png"])
        group["block0_values"] = [[1.0, 2.0], [3.0, 4.0]]
        for level, names in enumerate([[b"me"], [b"snout"], [b"y", b"x"]]):
            group[f"block0_items_level{level}"] = np.array(names)
            group[f"block0_items_label{level}"] = [len(names) - 1, 0]
    track = read_track(tmp_path / "labels.h5").track
    assert (track.frames.tolist(), track.points.tolist()) == ([4, 9], [[1, 2], [3, 4]])


def test_a_pickle_in_hdf5_never_runs(pandas_table, save, tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    with pytest.raises(InputError, match="pickled objects"):
        read_track(save(pandas_table([MakesAFolder()], [[1, 2]])))
    assert not (tmp_path / "ran").exists()


def test_hdf5_without_its_extra_names_the_extra(pandas_table, save, monkeypatch):
    path = save(pandas_table(COLUMNS, np.ones((2, 6))))
    monkeypatch.setitem(sys.modules, "h5py", None)
    with pytest.raises(InputError, match=r"dragonfly-env\[hdf5\]"):
        read_track(path)


def test_cvat_in_utf_16(samples, save):
    text = samples["cvat"][0].replace("utf-8", "utf-16")
    assert read_track(save(text.encode("utf-16"))).objects == ("3/Möwe",)


def test_cvat_made_at_another_resolution_gives_the_scale(samples, load):
    size = "<original_size><width>100</width><height>50</height></original_size>"
    text = samples["cvat"][0].replace("<annotations>", f"<annotations><meta>{size}</meta>")
    with pytest.raises(InputError, match=r"made on a 100×50 video.*scale=\(2, 2\)"):
        load(text, 3)
    assert load(text, 3, scale=(2, 2)).targets.tolist() == [[60, 80], [65, 88]]


def test_xml_entities_are_never_expanded(samples, save):
    doctype = '<!DOCTYPE annotations [<!ENTITY a "aaaa"><!ENTITY b "&a;&a;&a;&a;">]><annotations>'
    text = samples["cvat"][0].replace("<annotations>", doctype).replace("Möwe", "&b;")
    with pytest.raises(InputError, match="declares a document type"):
        read_track(save(text))
