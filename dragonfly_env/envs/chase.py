"""`DragonflyChase-v0`: a target on a Markov chain, as in Loxley's arXiv:2412.08893."""

import math
import os
from collections.abc import Mapping
from typing import Any

import gymnasium as gym
import numpy as np

from dragonfly_env.envs.base import ModelEnv
from dragonfly_env.envs.render import draw_stage
from dragonfly_env.frames import frame_cache
from dragonfly_env.models import Lattice, Model
from dragonfly_env.scenario import Scenario
from dragonfly_env.utils.cache import integer_key
from dragonfly_env.utils.errors import InputError, one_of, real_number, whole_number

MAX_SIZE = 300
MOVES = {"R": (0, 1), "S": (0, 0), "D": (1, 1)}
CONTROLS = ((1, 0), (0, 1), (0, 0))
REGION_SIZE = 20
MAX_DRAWN_SIDE = 6000
_PICTURE_SIDE = 480


class ChaseModel(Model):
    """The state is the offset `d = tracker − target` and the target's last move.

    After R comes R with probability `p`, else S. After S comes D, and after D comes R. The next
    offset is `d + u − b′` for the control `u` and the target's next move `b′`, with each
    coordinate clamped to `±(size − 1)`. A stage costs `|d|²`.
    """

    def __init__(self, *, size: int, p: float, horizon: int | None) -> None:
        self.size = whole_number("size", size, 2, MAX_SIZE)
        self.p = real_number("p", p, 0, 1)
        side = 2 * self.size - 1
        self.last_moves, *coordinates = np.unravel_index(np.arange(3 * side**2), (3, side, side))
        self.offsets = np.column_stack(coordinates) - (self.size - 1)
        self._costs = (self.offsets**2).sum(axis=1).astype(float)

        r, s, d = range(3)
        next_moves = np.array([[r, s], [d, d], [r, r]])[self.last_moves, np.newaxis]
        chances = np.array([[self.p, 1 - self.p], [1, 0], [1, 0]])[self.last_moves, np.newaxis]
        moved = (self.offsets[:, np.newaxis] + CONTROLS)[:, :, np.newaxis]
        next_offsets = moved - np.array(list(MOVES.values()))[next_moves]
        super().__init__(
            successors=self._number(next_offsets.clip(1 - self.size, self.size - 1), next_moves),
            probabilities=chances,
            action_masks=np.ones((len(self.offsets), len(CONTROLS))),
            tie_order=[2, 0, 1],
            horizon=None if horizon is None else whole_number("horizon", horizon, 2),
            start=self.state_of((0, 1), "S"),
            cost_unit=1.0,
        )

    def cost(self, stage: int, states: Any) -> np.ndarray:
        return self._costs[states]

    def reachable(self, stage: int) -> np.ndarray:
        """Every state, since an episode may start in any."""
        return np.arange(self.n_states)

    def state_of(self, offset: Any, last_move: str) -> int:
        """The number of the state with this offset and last move."""
        move = list(MOVES).index(one_of("last_move", last_move, MOVES))
        if np.shape(offset) != (2,):
            raise InputError(f"offset must be a pair of whole numbers, not {offset!r}")
        limit = self.size - 1
        pair = [whole_number("each coordinate of offset", v, -limit, limit) for v in offset]
        return int(self._number(np.array(pair), move))

    def _number(self, offsets: np.ndarray, moves: Any) -> np.ndarray:
        side = 2 * self.size - 1
        shifted = offsets + self.size - 1
        return (moves * side + shifted[..., 0]) * side + shifted[..., 1]


class ChaseScenario(Scenario):
    """The chase's scenario. Each state shows its own region of one image, in row order."""

    model: ChaseModel
    region_size = REGION_SIZE
    is_still = True
    start_options = ("offset", "last_move")

    def __init__(self, model: ChaseModel, image: str | os.PathLike[str] | None) -> None:
        self.model = model
        across = math.ceil(math.sqrt(model.n_states))
        rows, columns = np.divmod(np.arange(model.n_states), across)
        self.centers = REGION_SIZE * np.column_stack([columns, rows]) + REGION_SIZE // 2
        self._side = REGION_SIZE * across
        self._photograph, source = None, "drawn"
        if image is not None:
            from dragonfly_env.video import open_video

            self._photograph = open_video(image)
            source, (count, height, width) = self._photograph.key, self._photograph.shape
            if count != 1 or min(height, width) < self._side:
                raise InputError(
                    f"image must be one photograph of at least {self._side}×{self._side} for "
                    f"{model.n_states:,} states, and {image} has {count} of {width}×{height}"
                )
        self.regions_key = f"chase {source} {self._side}"
        self.key = integer_key(self.regions_key, model.size, model.p, model.horizon)
        terms = [np.zeros(model.n_states), model.offsets / (model.size - 1)]
        self._terms = np.column_stack([*terms, np.eye(3)[model.last_moves]]).astype(np.float32)

    def observe(self, stage: int, states: Any) -> np.ndarray:
        observations = self._terms.take(states, axis=0)
        if self.model.horizon is not None:
            observations[..., 0] = stage / (self.model.horizon - 1)
        return observations

    def describe(self, stage: int, state: int, chance: float = 0.0) -> dict[str, Any]:
        model = self.model
        return {
            "stage": stage,
            "state": state,
            "position": model.offsets[state].copy(),
            "target": np.zeros(2, np.int64),
            "cost": float(model.cost(stage, state)),
            **self.identity,
            "action_mask": model.action_masks[state].copy(),
            "offset": model.offsets[state].copy(),
            "last_move": list(MOVES)[model.last_moves[state]],
        }

    def frame(self, stage: int, color: bool = False) -> np.ndarray:
        if self._photograph is not None:
            return self._photograph.load(color=color)[0]
        return frame_cache.fetch((self.regions_key, color), lambda: self._paint(color))

    def state_from(self, options: Mapping[str, Any]) -> int:
        return self.model.state_of(options.get("offset", (0, 1)), options.get("last_move", "S"))

    def _paint(self, color: bool) -> np.ndarray:
        import cv2

        from dragonfly_env.builtin.canvas import natural_image

        if self._side > MAX_DRAWN_SIDE:
            raise InputError(
                f"size={self.model.size} needs an image {self._side} pixels wide, and the drawn "
                f"one has at most {MAX_DRAWN_SIDE}. Give a smaller size, or your own image=."
            )
        image = natural_image(self._side, 0)
        return image if color else cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)


class ChaseEnv(ModelEnv, gym.Env):  # As for `TrackEnv`.
    """Stay near a target whose moves are a Markov chain. See `ChaseModel` for the rules.

    ## Actions
    0, 1 and 2 are the controls (1, 0), (0, 1) and (0, 0).

    ## Observation
    float32: `stage/(horizon − 1)` (0 with no horizon), `offset/(size − 1)`, and the target's last
    move (R, S, D) one-hot. The wrappers show each state's own 20×20 region of one large image.

    ## Reward
    Minus `|offset|²` of the stage entered.

    ## Start and end
    An episode starts at offset (0, 1) after the move S. `reset` takes the options `offset`,
    `last_move`, `stage` and `random_start`. It ends after `horizon` stages, or never.

    ## Info
    As for `DragonflyTrack-v0`, seen from the target (so `position` is the offset), and also
    `offset` and `last_move`.

    Args:
        size: each coordinate of the offset lies within `±(size − 1)`.
        p: the probability that the move R is followed by R.
        horizon: the number of stages, or None.
        image: a photograph to cut the regions from, in place of the drawn texture.
        random_start: start each episode from a random stage and state.
        render_mode: `"rgb_array"` or `"human"`.
    """

    scenario: ChaseScenario

    def __init__(
        self,
        *,
        size: int = 5,
        p: float = 0.4,
        horizon: int | None = 200,
        image: str | os.PathLike[str] | None = None,
        random_start: bool = False,
        render_mode: str | None = None,
    ) -> None:
        scenario = ChaseScenario(ChaseModel(size=size, p=p, horizon=horizon), image)
        space = gym.spaces.Box(np.array([0, -1, -1, 0, 0, 0], np.float32), np.ones(6, np.float32))
        super().__init__([scenario], space, random_start=random_start, render_mode=render_mode)

    def _draw(self, positions: np.ndarray, targets: np.ndarray) -> np.ndarray:
        across = 2 * self.scenario.model.size - 1
        cell = max(2, _PICTURE_SIDE // across // 2 * 2)
        side = across * cell
        lattice = Lattice.through((side // 2,) * 2, region_size=cell, width=side, height=side)
        board = np.full((side, side, 3), 40, np.uint8)
        return draw_stage(board, lattice, targets + side // 2, [positions * cell + side // 2])
