"""The page's pictures of test scenes, and of where a readout puts the target in them."""

from typing import Any

import gymnasium as gym
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from agents.probe.readout import REACH, offsets_at
from agents.probe.scoring import PREVIEW, Score
from dragonfly_env.wrappers import SceneObservation

_SPAN = 8
_SHOWN = 6
_TRUE, _GUESSED = "#00e5ff", "#ff5a1f"


def sample_inputs(score: Score) -> Figure:
    """All frames of two test scenes."""
    figure = Figure((12, 4.3), layout="constrained")
    for row, index in zip(figure.subplots(2, PREVIEW + 1), _chosen(score, 2), strict=True):
        scenario, stage, state = score.places[index]
        last = (scenario.model.horizon or 1) - 1
        for ahead, (axes, frame) in enumerate(zip(row, _scene(score.places[index]), strict=True)):
            _draw(axes, frame, offsets_at([(scenario, min(stage + ahead, last), state)])[0])
            axes.set_title(f"{ahead} ahead" if ahead else "this frame", fontsize=10)
        row[0].add_patch(Rectangle((-0.5, -0.5), 1, 1, fill=False, color="white"))
    return figure


def readout_guesses(score: Score) -> Figure:
    """The guesses in a few test scenes, and all guesses against the truth."""
    figure = Figure((12, 1.9), layout="constrained")
    *pictures, scatter = figure.subplots(1, _SHOWN + 1)
    for axes, index in zip(pictures, _chosen(score, _SHOWN), strict=True):
        _draw(axes, _scene(score.places[index])[0], score.offsets[index])
        axes.plot(*score.guesses[index], "x", color=_GUESSED, markersize=9, markeredgewidth=2)
    limits = (-REACH - 0.5, REACH + 0.5)
    scatter.plot(limits, limits, color="gray", linewidth=0.8)
    scatter.plot(score.offsets.ravel(), score.guesses.ravel(), ".", color=_GUESSED, markersize=1.5)
    scatter.set(xlim=limits, ylim=limits, aspect="equal", xlabel="true x or y", ylabel="guess")
    return figure


def _chosen(score: Score, count: int) -> list[int]:
    return ((np.arange(count) + 0.4) * len(score.places) / count).astype(int).tolist()


def _scene(place: Any) -> np.ndarray:
    env = gym.make("DragonflyTrack-v0", task=place[0].task, preview=PREVIEW)
    return SceneObservation(env, span=_SPAN).source.one(*place)


def _draw(axes: Axes, frame: np.ndarray, target: np.ndarray) -> None:
    """The axes count regions from the tracker, with y growing downward."""
    half = _SPAN / 2
    axes.imshow(frame, "gray", vmin=0, vmax=255, extent=(-half, half, half, -half))
    axes.plot(*target, "o", color=_TRUE, fillstyle="none", markersize=20)
    axes.set(xlim=(-half, half), ylim=(half, -half), xticks=[], yticks=[])
