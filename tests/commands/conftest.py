import cv2
import numpy as np
import pytest

from agents.cli import main


@pytest.fixture
def command(capfd, tmp_path, monkeypatch):
    """Runs `dragonfly-track` in an empty folder. Returns its status, its stdout and its stderr."""
    monkeypatch.chdir(tmp_path)

    def command(*arguments):
        with pytest.raises(SystemExit) as stop:
            main(list(map(str, arguments)))
        return stop.value.code, *capfd.readouterr()

    return command


@pytest.fixture
def ball(tmp_path):
    """The flags for 24 frames of 161×121 in which a red ball hovers, darts away, and hovers."""
    targets = [(int(np.clip(30 + 30 * (frame - 10), 30, 120)), 30) for frame in range(24)]
    frames = np.full((24, 121, 161, 3), 60, np.uint8)
    for frame, target in zip(frames, targets, strict=True):
        cv2.circle(frame, target, 8, (255, 0, 0), cv2.FILLED)
    np.save(tmp_path / "ball.npy", frames)
    np.savetxt(tmp_path / "ball.csv", targets, "%d", ",")
    return ["--video", "ball.npy", "--track", "ball.csv", "--region-size", "15"]
