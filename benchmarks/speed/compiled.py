"""The game in JAX: on a CPU beside the native vector env, and on a GPU beside Craftax.

JAX uses every core that it may, so on a CPU run this under `taskset -c 0`.
"""

from collections.abc import Callable, Iterator
from typing import Any

import gymnasium as gym
import jax

from benchmarks.speed.scenes import GAME, NUM_ENVS, stepping
from benchmarks.speed.timing import Row, Settings, alternate
from dragonfly_env.jax import make

GPU_ENVS = 4096


def rows(settings: Settings) -> Iterator[Row]:
    gym.make(GAME, split="plain-train").get_wrapper_attr("prepare")()
    env, params = make(GAME, split="plain-train")
    yield Row("JAX's frames of 1,000 tasks", "", None, params.pixels.nbytes / 1e6, None, "MB")
    total = sum(array.nbytes for array in jax.tree.leaves(params))
    yield Row("those and JAX's tables", "", None, total / 1e6, None, "MB")
    if jax.default_backend() == "cpu":
        native = stepping(gym.make_vec(GAME, NUM_ENVS, split="plain-train"), 5, 2000)
        runs = _scanning(env, params, NUM_ENVS, 2000), native
        ours, theirs = alternate(*runs, repeats=settings.repeats)
        yield Row(f"{NUM_ENVS} envs in JAX", "the native vector env", 0.5, ours, theirs, "steps/s")
        return

    from craftax.craftax_env import make_craftax_env_from_name

    peer = make_craftax_env_from_name("Craftax-Classic-Pixels-v1", auto_reset=True)
    runs = (
        _scanning(env, params, GPU_ENVS, 2000),
        _scanning(peer, peer.default_params, GPU_ENVS, 50),
    )
    ours, theirs = alternate(*runs, repeats=settings.repeats)
    work = f"{GPU_ENVS:,} envs on {jax.devices()[0].device_kind}"
    yield Row(work, "Craftax-Classic's pixels", None, ours, theirs, "steps/s")


def _scanning(env: Any, params: Any, count: int, steps: int) -> Callable[[], float]:
    """Random play in one compiled loop, in which every observation is written to memory."""

    @jax.jit
    def play(params: Any) -> Any:
        def step(now: Any, key: Any) -> tuple[Any, Any]:
            actions = jax.random.randint(key, (count,), 0, env.action_space(params).n)
            keys = jax.random.split(key, count)
            *now, rewards, _, _ = jax.vmap(env.step, (0, 0, 0, None))(keys, now[1], actions, params)
            return jax.lax.optimization_barrier(tuple(now)), rewards.sum()

        start = jax.vmap(env.reset, (0, None))(jax.random.split(jax.random.key(0), count), params)
        return jax.lax.scan(step, start, jax.random.split(jax.random.key(1), steps))

    def run() -> float:
        jax.block_until_ready(play(params))
        return count * steps

    return run
