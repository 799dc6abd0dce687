"""The games in JAX: pure functions that work under `jit`, `vmap` and `scan`, with the answer key.

This needs the `jax` extra. Nothing here states a rule of the game. `make` reads the moves, rewards,
ends, values and frames from the Gymnasium env, and a step looks them up.
"""

from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from dragonfly_env.envs.base import Stack
from dragonfly_env.features import SceneSource
from dragonfly_env.utils.errors import InputError
from dragonfly_env.utils.progress import progress
from dragonfly_env.vector import Table

try:
    import jax
    import jax.numpy as jnp
except ModuleNotFoundError as error:
    raise ImportError("dragonfly_env.jax needs JAX: install dragonfly-env[jax]") from error

__all__ = ["Env", "Params", "State", "make"]

# JAX's indices have 32 bits.
_MAX_BYTES = 2**31 - 1
_UNSUPPORTED = ("encoder", "append", "random_start", "render_mode", "max_episode_steps")


class State(NamedTuple):
    """Where an episode is. The fields are those of the Gymnasium env's `info`."""

    task_index: Any
    stage: Any
    state: Any


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Params:
    """The env's arrays. Pass them to a jitted function as an argument, so they aren't compiled in.

    Attributes:
        tasks: by name, a number for each task: its sizes, its start, and its first rows below.
        states: by name, a row for each state of each task.
        steps: by name, a row for each stage and state of each task.
        pixels: the rows of every task's shrunk frames, end to end.
        max_steps_in_episode: the length of the longest episode, under gymnax's name.
    """

    tasks: dict[str, Any]
    states: dict[str, Any]
    steps: dict[str, Any]
    pixels: Any
    max_steps_in_episode: int = field(metadata={"static": True})


@dataclass(frozen=True, eq=False)
class Env:
    """A game with the interface of gymnax before 1.0, which PureJaxRL, PQN and Rejax expect.

    Attributes:
        gym_env: the Gymnasium env that it equals, with the channels first.
        default_params: the `params` that `make` returned with it.
    """

    gym_env: gym.Env
    default_params: Params
    _scene: SceneSource
    _pitch: int

    def action_space(self, params: Params | None = None) -> Any:
        """Gymnasium's `Discrete`, which has `n`."""
        return self.gym_env.action_space

    def observation_space(self, params: Params | None = None) -> gym.spaces.Box:
        """Gymnasium's `Box` of uint8 `(size, size, channels)`."""
        channels, *sides = self._scene.space.shape
        return gym.spaces.Box(0, 255, (*sides, channels), np.uint8)

    def reset(self, key: Any, params: Params) -> tuple[Any, State]:
        """Start on a random task, and return the observation and the state."""
        state = _start(key, params)
        return self.observe(state, params), state

    def step(
        self, key: Any, state: State, action: Any, params: Params
    ) -> tuple[Any, State, Any, Any, dict[str, Any]]:
        """Return the observation, the state, the reward, whether the episode ended, and an `info`.

        A step that ends an episode gives the first observation and state of the next, and
        `info["lost"]` says whether it lost the target. An invalid action gets a reward of NaN.
        """
        start_key, slip_key = jax.random.split(key)
        row = params.tasks["first_state"][state.task_index] + state.state
        successors = params.states["successors"][row, action]
        outcome: Any = 0
        if len(successors) > 1:
            chances = params.states["probabilities"][row, action]
            outcome = jax.random.categorical(slip_key, jnp.log(chances))
        entered = State(state.task_index, state.stage + 1, successors[outcome])
        row = _step_row(entered, params)
        is_valid = (action >= 0) & (action < self.action_space().n)
        reward = jnp.where(is_valid, params.steps["reward"][row], jnp.nan)
        lost = params.steps["lost"][row]
        done = lost | (entered.stage == params.tasks["last_stage"][state.task_index])
        state = State(*map(partial(jnp.where, done), _start(start_key, params), entered))
        return self.observe(state, params), state, reward, done, {"lost": lost}

    def q_values(self, state: State, params: Params) -> Any:
        """The true Q-values under `make`'s discount, for one state or for a batch of any shape."""
        return params.steps["q_values"][_step_row(state, params)]

    def observe(self, state: State, params: Params) -> Any:
        """The scene in one state."""
        scene, pitch, size = self._scene, self._pitch, self._scene.size
        task = {name: column[state.task_index] for name, column in params.tasks.items()}
        top, left = params.states["corner"][task["first_state"] + state.state]
        planes = state.stage * scene.channels + jnp.arange(scene.frames * scene.channels)
        # Whole rows are copied, and what lies outside the frame is masked. Frames that were padded
        # for the crop would take five times the memory.
        starts = (task["first_row"] + planes * task["rows"] + top) * pitch + left
        rows_from = jax.vmap(lambda at: jax.lax.dynamic_slice(params.pixels, [at], [size * pitch]))
        rows = rows_from(starts).reshape(-1, size, pitch)[..., :size]
        ys, xs = jnp.arange(size)[:, jnp.newaxis], jnp.arange(size)
        y, x = top + ys, left + xs
        picture = jnp.where((y >= 0) & (y < task["rows"]) & (x >= 0) & (x < pitch), rows, 0)
        if scene.clock:
            bar = (xs < scene.tick * (task["last_stage"] - state.stage)) * jnp.uint8(255)
            picture = jnp.where(ys < 2, bar, picture)
        return picture.transpose(1, 2, 0)


def make(env_id: str, *, discount: float = 1.0, **options: Any) -> tuple[Env, Params]:
    """Make a game for JAX, and return it with its `params`.

    Every task is drawn and solved now. The frames of 1,000 drawn tasks take about 180 MB, and
    over 2 GiB of frames are refused.

    Args:
        env_id: `"DragonflyTrackGame-v0"`, `"DragonflyTrackLive-v0"` or `"DragonflyTrackScene-v0"`.
        discount: that of `q_values`.
        **options: as for `gym.make`. `encoder`, `append`, `random_start`, `render_mode`,
            `max_episode_steps` and random targets are refused. The channels are always last.
    """
    if given := [name for name in _UNSUPPORTED if options.get(name) not in (None, False)]:
        raise InputError(f"the JAX env can't follow {given[0]}=. Leave it out, or use gym.make.")
    if not options.pop("channels_last", True):
        raise InputError("the JAX env's channels are always last: transpose its observation")
    env = gym.make(env_id, **options)
    stack = Stack(env)
    discount = stack.core.model.check_discount(discount)
    scene = stack.observer.source
    scenarios: Any = stack.core.scenarios
    if not isinstance(scene, SceneSource):
        raise InputError(f"the JAX env shows only the scene, as the games do, and not {env_id}")

    samples = [scene.thumbnails(task) for task in scenarios.sample_tasks]
    pitch = max(scene.size, *(each.columns for each in samples))
    sizes = [(each.count + scene.frames) * scene.channels * each.rows * pitch for each in samples]
    if sum(sizes) + sizes[-1] * (len(scenarios) - len(sizes)) > _MAX_BYTES:
        raise InputError("these frames would take over 2 GiB. Give fewer tasks, or a smaller size.")

    tasks, states, steps = tables = Table(), Table(), Table()
    # The first and the last scene reach into this margin.
    margin = np.zeros((scene.size, pitch), np.uint8)
    pixels, first_row = [margin], len(margin)
    for scenario in progress(scenarios, "Solving tasks"):
        model, every = scenario.model, np.arange(scenario.model.n_states)
        if model.target_outcomes.shape[1] > 1:
            raise InputError("the JAX env can't follow a random target. Use gym.make.")
        frames, corners = scene.whole_frames(scenario, range(model.horizon))
        rows = frames.reshape(-1, frames.shape[-1])
        pixels.append(np.pad(rows, [(0, 0), (0, pitch - rows.shape[1])]))
        firsts = {"first_state": states.size, "first_step": steps.size, "first_row": first_row}
        extent = {"states": len(every), "last_stage": model.horizon - 1, "rows": frames.shape[1]}
        tasks.extend(1, start=model.start, **firsts, **extent)
        first_row += len(rows)
        moves = {"successors": model.successors, "probabilities": model.probabilities}
        states.extend(len(every), corner=corners, **moves)
        for stage in range(model.horizon):
            action_costs = model.optimal_action_costs(stage, every, discount)
            values = model.returns(stage, every, action_costs, discount).astype(np.float32)
            reward, lost = model.reward(model.cost(stage, every)), model.is_lost(stage, every)
            steps.extend(len(every), reward=reward, lost=lost, q_values=values)
    arrays = [{name: jnp.asarray(each[name][: each.size]) for name in each} for each in tables]
    flat = jnp.asarray(np.concatenate([*pixels, margin]).ravel())
    params = Params(arrays[0], arrays[1], arrays[2], flat, int(tasks["last_stage"].max()))
    return Env(env, params, scene, pitch), params


def _start(key: Any, params: Params) -> State:
    starts = params.tasks["start"]
    index = jax.random.randint(key, (), 0, len(starts), starts.dtype)
    return State(index, jnp.zeros_like(index), starts[index])


def _step_row(state: State, params: Params) -> Any:
    first, count = (params.tasks[name][state.task_index] for name in ("first_step", "states"))
    return first + state.stage * count + state.state
