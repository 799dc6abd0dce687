import cv2
import numpy as np
import pytest

from dragonfly_env import load_task


@pytest.fixture
def save(tmp_path):
    """Writes text or bytes to a file, and returns its path."""

    def save(content, name="track.txt"):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return save


@pytest.fixture
def blank_video(tmp_path):
    """Makes a black .npy video. Its pixels are a hole in the file, so they cost nothing."""

    def blank_video(count, width=200, height=100):
        path = tmp_path / f"blank-{count}-{width}-{height}.npy"
        if not path.exists():
            np.lib.format.open_memmap(path, "w+", np.uint8, (count, height, width))
        return path

    return blank_video


@pytest.fixture
def load(save, blank_video):
    """Loads a track's text against `count` blank frames of 200×100."""

    def load(text, count, **options):
        return load_task(blank_video(count), save(text), **options)

    return load


@pytest.fixture
def write_movie(tmp_path):
    """Writes RGB frames as a video file."""

    def write_movie(frames, name="clip.avi", codec="FFV1", fps=30):
        path, size = tmp_path / name, frames[0].shape[1::-1]
        writer = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*codec), fps, size)
        for frame in frames:
            writer.write(cv2.cvtColor(frame, cv2.COLOR_RGB2BGR))
        writer.release()
        return path

    return write_movie


@pytest.fixture
def rgb():
    """Twelve frames of 64×48 noise."""
    return np.random.default_rng(0).integers(0, 256, (12, 48, 64, 3), np.uint8)
