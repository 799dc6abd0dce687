import csv
import json
import sys

import cv2
import numpy as np
import pytest
import torch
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


@pytest.mark.slow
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
    assert "&lt;b&gt;photos" in page
    assert "probe_encoder:halver" in page


def test_a_track_adds_the_value_error_and_names_stay_text(command, ball, tmp_path):
    SparseCode(np.eye(25)).save(tmp_path / "[red]a.npz")
    status, printed, _ = command("probe", *ball, "--representations", "state,[red]a.npz")
    assert status == 0
    rows = {line.split()[0]: line.split() for line in printed.splitlines() if line.strip()}
    assert rows["[red]a.npz"][1] == "225"
    assert 0 < float(rows["state"][-1]) < 1


@pytest.mark.slow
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
        (["--tasks", "0"], "--tasks can't be given with --video"),
        (["--region-size", "125"], "cat.jpg, of 130×120"),
        (["--regions", "99999"], "from 2 to 5000"),
        (["--representations", "motion"], "bench --agents fitted-q"),
        (["--train-size", "5"], "--train-size can only be given with --encoders"),
        (["--clips", "."], "--video can't be given with --clips"),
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


@pytest.fixture
def clips(tmp_path):
    (tmp_path / "clips").mkdir()
    for clip in range(6):
        rng = np.random.default_rng(clip)
        targets = (40 + rng.uniform(-5, 5, (12, 2)).cumsum(axis=0)).clip(5, 75).astype(int)
        frames = np.full((12, 80, 80), 60, np.uint8)
        for frame, target in zip(frames, targets.tolist(), strict=True):
            cv2.circle(frame, target, 3, 255, cv2.FILLED)
        np.save(tmp_path / f"clips/{clip}.npy", frames)
        np.savetxt(tmp_path / f"clips/{clip}.csv", targets, "%d", ",")
    return ["--clips", "clips", "--region-size", 10, "--frame-stride", 1]


@pytest.fixture
def vit(tmp_path):
    """A folder with a small vision transformer, as a model hub has it."""
    hf = pytest.importorskip("transformers")
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 1}
    model = hf.ViTForImageClassification(hf.ViTConfig(**sizes, num_hidden_layers=1))
    model.save_pretrained(tmp_path / "=<vit>")
    processor = json.dumps({"image_processor_type": "ViTImageProcessor"})
    (tmp_path / "=<vit>" / "preprocessor_config.json").write_text(processor)
    return tmp_path / "=<vit>"


@pytest.mark.slow
def test_encoders_are_ranked_on_clips_beside_their_controls(command, clips, vit, tmp_path):
    flags = ["--size", 80, "--labeled-frames", "2,999", "--bfloat16", "--out", "out"]
    status, printed, _ = command("probe", *clips, "--encoders", f"{vit.name},gabor", *flags)
    assert status == 0
    assert "4 of the tasks in two thirds of clips, and scored on 2 in the other clips" in printed
    with (tmp_path / "out/probe.csv").open() as file:
        rows = {row["encoder"]: row for row in csv.DictReader(file)}
    assert rows.keys() == {"'=<vit>", "'=<vit> (random weights)", "gabor", "pixels"}
    assert sorted(rows, key=lambda name: -float(rows[name]["score"])) == list(rows)
    row = rows["'=<vit>"]
    assert [row[key] for key in ("split", "labeled_frames", "map")] == ["clips", "48", "5x5x8"]
    assert float(rows["gabor"]["found"]) > 0.8
    assert len((tmp_path / "out/curve.csv").read_text().splitlines()) == 1 + 2 * 4
    page = (tmp_path / "out/probe.html").read_text(encoding="utf-8")
    assert "&lt;vit&gt; (random weights)" in page
    assert page.count("data:image/") == 1


@pytest.mark.slow
def test_encoders_are_scored_on_wild_validation_by_default(command):
    flags = ["--train-size", 1, "--test-size", 1, "--size", 64, "--labeled-frames", 2]
    _, printed, _ = command("probe", "--encoders", "pixels", *flags)
    assert "1 of the tasks in wild-train, and scored on 1 in wild-validation" in printed
    assert printed.count("64×32") == 1


@pytest.mark.slow
def test_no_code_or_pickle_of_a_model_runs_and_no_weight_is_made_up(command, clips, vit):
    def refusal(**changes):
        (vit / "config.json").write_text(json.dumps(config | changes))
        status, _, error = command("probe", *clips, "--encoders", vit)
        assert status == 2
        return error

    config = json.loads((vit / "config.json").read_text())
    assert "its weights lack" in refusal(num_hidden_layers=2)
    (vit / "own.py").write_text("open('ran', 'w').close()")
    own = {"AutoConfig": "own.Config", "AutoModel": "own.Model"}
    assert "If it needs other code" in refusal(model_type="own", auto_map=own)
    assert not (vit.parent / "ran").exists()
    assert "pickles" in refusal(transformers_weights="adapter_model.bin")
    (vit / "model.safetensors").write_text("cut short")
    assert "can't be loaded" in refusal()
    (vit / "model.safetensors").unlink()
    torch.save({}, vit / "pytorch_model.bin")
    assert "pickles" in refusal()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--encoders", "resnet"], "resnet: there is no such encoder"),
        (["--encoders", "owner/model"], "[encoders]"),
        (["--encoders", "gabor", "--splits", "wild-train"], "--splits must be one of"),
        (["--encoders", "gabor", "--splits", "real-test"], "needs --data"),
        (
            ["--encoders", "gabor", "--representations", "motion"],
            "--representations can't be",
        ),
        (["--encoders", "gabor", "--tasks", "0"], "--tasks can't be given"),
        (["--encoders", "gabor", "--labeled-frames", "0"], "at least 1"),
        (["--size", "224"], "only be given with --encoders"),
    ],
)
@pytest.mark.slow
def test_flags_that_do_not_suit_encoders_are_refused(command, monkeypatch, flags, message):
    monkeypatch.setitem(sys.modules, "transformers", None)
    status, _, error = command("probe", *flags)
    assert (status, message in error) == (2, True)
