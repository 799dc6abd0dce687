import numpy as np
import torch

from dragonfly_env import Task
from examples import dqn, resnet_encoder, taught_cnn


def test_the_dqn_learns_and_plots(tmp_path, capsys):
    dqn.main(steps=8000, train_tasks=6, test_tasks=3, plot=tmp_path / "dqn.png")
    lines = [line for line in capsys.readouterr().out.splitlines() if line.startswith("test")]
    regrets = [float(line.split("regret ")[1].split(",")[0]) for line in lines]
    assert regrets[-1] < min(1, regrets[0] / 2)
    assert (tmp_path / "dqn.png").read_bytes().startswith(b"\x89PNG")


def test_a_networks_layer_is_scored_beside_the_references(make_task, capsys):
    torch.manual_seed(0)
    stand_in = torch.nn.Sequential(torch.nn.Conv2d(3, 4, 8, 8), torch.nn.Flatten())
    resnet_encoder.compare(stand_in, "0", [make_task(0)], [make_task(1)])
    rows = dict(line.split(": ") for line in capsys.readouterr().out.splitlines())
    assert list(rows) == ["ResNet", "motion", "noise"]
    assert all(float(row.split()[4].rstrip(",")) >= 1 for row in rows.values())


def test_the_taught_cnn_learns_to_play_unseen_flights_from_pictures():
    train, test = (
        [Task.builtin(i, scenery=0) for i in each] for each in (range(24), range(50, 56))
    )
    ratios = taught_cnn.train_and_score(train, test, batches=200)
    # Never moving costs about 60 times the optimum.
    assert np.median(ratios) < 3


def test_a_mirrored_scene_has_the_mirrored_actions():
    moves = np.array([(-1, 0), (1, 0), (0, -1), (0, 1), (0, 0)])
    scenes = torch.zeros(5, 1, 3, 3)
    scenes[range(5), 0, 1 + moves[:, 1], 1 + moves[:, 0]] = 1
    for way in range(8):
        views, actions = taught_cnn.mirrored(scenes, way)
        assert torch.equal(views[actions], scenes)
