import csv

import cv2
import numpy as np
import pytest
from skimage import data

from dragonfly_env.codes import SparseCode

ENCODER = """
class Halver:
    def __call__(self, regions):
        return regions.reshape(len(regions), -1) / 2

    def decode(self, features):
        return 2 * features + 0.01

halver = Halver()
"""


@pytest.fixture
def photographs(tmp_path):
    folder = tmp_path / "<b>photos"
    folder.mkdir()
    cv2.imwrite(str(folder / "grass.png"), data.grass()[:150, :200])
    cv2.imwrite(str(folder / "cat.jpg"), data.chelsea()[:120, :130])
    return ["--video", folder, "--region-size", 10, "--regions", 300]


def rows_of(path):
    with path.open() as file:
        return {row.pop("representation"): row for row in csv.DictReader(file)}


def test_photographs_of_any_size_need_no_track(command, photographs, tmp_path):
    (tmp_path / "probe_encoder.py").write_text(ENCODER)
    names = "overcomplete, PCA,probe_encoder:halver"
    status, printed, _ = command("probe", *photographs, "--representations", names, "--out", "out")
    assert status == 0
    assert "300 regions of 10×10 from 2 frames" in printed
    rows = rows_of(tmp_path / "out" / "probe.csv")
    assert int(rows["overcomplete"]["capacity"]) > 150
    assert rows["PCA"]["capacity"] == rows["PCA"]["features"] == "99"
    assert float(rows["probe_encoder:halver"]["reconstruction"]) == pytest.approx(40, abs=0.01)
    assert "value_error" not in rows["PCA"]
    assert SparseCode.load(tmp_path / "out" / "pca.npz").atoms == 99
    page = (tmp_path / "out" / "probe.html").read_text(encoding="utf-8")
    assert page.count("data:image/png") == 4
    assert "&lt;b&gt;photos" in page


def test_a_track_adds_the_value_error_and_names_stay_text(command, ball, tmp_path):
    SparseCode(np.eye(25)).save(tmp_path / "[red]a.npz")
    status, printed, _ = command("probe", *ball, "--representations", "state,[red]a.npz")
    assert status == 0
    rows = {line.split()[0]: line.split() for line in printed.splitlines() if line.strip()}
    assert rows["[red]a.npz"][1] == "225"
    assert 0 < float(rows["state"][-1]) < 1


def test_flat_footage_has_no_capacity(command, tmp_path):
    np.save(tmp_path / "flat.npy", np.full((3, 50, 90), 80, np.uint8))
    status, _, _ = command(
        "probe", "--video", "flat.npy", "--representations", "sparse", "--out", "."
    )
    assert status == 0
    assert rows_of(tmp_path / "probe.csv")["sparse"]["capacity"] == "0"


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--representations", "sparse,gabor"], "no representation 'gabor'"),
        (["--representations", "sparse,missing.npz"], "missing.npz can't be read"),
        (["--representations", ","], "is empty"),
        (["--representations", "state"], "needs a --track"),
        (["--frame-stride", "2"], "--frame-stride needs a --track"),
        (["--tasks", "0"], "not both"),
        (["--region-size", "125"], "cat.jpg, of 130×120"),
        (["--regions", "99999"], "from 2 to 5000"),
    ],
)
def test_bad_input_is_refused_before_any_measuring(command, photographs, flags, message):
    status, _, error = command("probe", *photographs, *flags)
    assert status == 2
    assert message in error
    assert "Measuring" not in error


@pytest.mark.parametrize(
    "flags", [["--tasks", "one"], ["--track", "a.txt"], ["--region-size", "9"]]
)
def test_built_in_tasks_refuse_what_does_not_apply(command, flags):
    status, _, error = command("probe", *flags)
    assert status == 2
    assert flags[0] in error
