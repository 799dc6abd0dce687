import sys

import numpy as np
import pytest

from dragonfly_env import InputError
from dragonfly_env.footage.tracks import read_track

matio = pytest.importorskip("matio")


@pytest.fixture
def save_labels(tmp_path):
    """Saves a `groundTruth` laid out as in Video Labeler's files, from each label's cells."""
    from matio.utils.matclass import MatlabOpaque

    def save_labels(version="v7", **labels):
        count = len(next(iter(labels.values())))
        rows = np.empty((count, 1), [(name, object) for name in ("Time", *labels)])
        for frame in range(count):
            cells = [np.array(cells[frame], ndmin=2) for cells in labels.values()]
            rows[frame, 0] = (np.array([[frame / 30]]), *cells)
        path = tmp_path / f"labels-{version}.mat"
        truth = MatlabOpaque({"LabelData": rows}, "groundTruth")
        matio.save_to_mat(str(path), {"gTruth": truth}, version=version)
        return path

    return save_labels


@pytest.mark.parametrize("version", ["v7", "v7.3"])
def test_rectangles_become_centers_and_empty_cells_gaps(save_labels, version):
    cells = [[10.0, 20, 4, 6], [], [12.0, 22, 4, 6]]
    reading = read_track(save_labels(version, bird=cells, drone=[[]] * 3, sunny=[True] * 3))
    assert (reading.format, reading.objects) == ("MATLAB Video Labeler", ("bird",))
    np.testing.assert_array_equal(reading.track.points, [[12, 23], [np.nan] * 2, [14, 25]])


def test_boxes_with_attributes_are_unwrapped(save_labels):
    cell = np.empty((1, 1), [("Position", object), ("color", object)])
    cell[0, 0] = (np.array([[10.0, 20, 4, 6]]), np.array(["red"]))
    assert read_track(save_labels(bird=[cell, cell])).track.points.tolist() == [[12, 23]] * 2


def test_several_boxes_keep_their_identity_whatever_their_order(save_labels):
    rng = np.random.default_rng(0)
    cells = []
    for i in range(12):
        boxes = [[10.0 + 3 * i, 10, 10, 10]] * (i != 4) + [[200.0 - 3 * i, 50, 10, 10]] * (
            1 < i < 9
        )
        cells.append(rng.permutation(boxes + [[400.0, 300, 10, 10]] * (i > 9)))
    path = save_labels(bird=cells)
    tracks = [read_track(path, select=f"bird/{number}").track for number in (1, 2, 3)]
    assert [set(track.points[track.is_labeled, 1]) for track in tracks] == [{15}, {55}, {305}]
    assert [track.is_labeled.sum() for track in tracks] == [11, 7, 2]


def test_other_files_are_refused_with_the_cause(save_labels, tmp_path):
    with pytest.raises(InputError, match="no rectangle labels"):
        read_track(save_labels(sunny=[True, False]))
    matio.save_to_mat(str(tmp_path / "plain.mat"), {"xy": np.ones((5, 2))}, version="v7")
    with pytest.raises(InputError, match=r"one groundTruth object.* variables are: xy"):
        read_track(tmp_path / "plain.mat")
    path = save_labels(bird=[[1.0, 2, 3, 4]] * 9)
    path.write_bytes(path.read_bytes()[:-40])
    with pytest.raises(InputError, match="can't be read as a MATLAB file"):
        read_track(path)


def test_a_file_is_parsed_once_and_a_new_one_needs_the_extra(save_labels, monkeypatch):
    known, new = save_labels(moth=[[5.0, 5, 2, 2]]), save_labels("v7.3", moth=[[7.0, 7, 2, 2]])
    read_track(known)
    monkeypatch.setitem(sys.modules, "matio", None)
    assert read_track(known).track.points.tolist() == [[6, 6]]
    with pytest.raises(InputError, match=r"dragonfly-env\[matlab\]"):
        read_track(new)


@pytest.mark.parametrize("name", ["drone_045", "bird_004"])
def test_published_labels_equal_their_text_copies(data, name):
    ours = read_track(data / f"flights/V_{name.upper()}_LABELS.mat").track
    text = read_track(data / f"clips/{name}.txt").track
    np.testing.assert_allclose(ours.points, text.points, atol=0.01)
