"""PQN (Gallici et al., 2024) on the game's raw frames, trained in a single `jit`.

    python examples/pqn.py --look blank --steps 100000

PQN is Q-learning on many envs at once, with λ-returns and layer normalization, and with neither a
replay buffer nor a target network. As it learns, it logs its exact error against the answer key,
which it never learns from. It needs the `jax` extra, and Optax.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import gymnasium as gym
import jax
import jax.numpy as jnp
import numpy as np
import optax
import typer

from agents import diagnose
from agents.bench import score_policy
from dragonfly_env.jax import Env, Params, make

GAME = "DragonflyTrackGame-v0"
NUM_ENVS = 32
ROLLOUT_STEPS = 8
BATCH_SIZE = 32
EPOCHS = 2
LEARNING_RATE = 2e-3
DISCOUNT = 0.7
LAMBDA = 0.3
LAST_EPSILON = 0.05
REPORTS = 10
PATCH = 4
CLOCK_STEPS = 8


def initial_weights(key: Any, frames: int) -> list[tuple[Any, Any]]:
    """A matrix and a bias for each layer: one that weighs a patch, and four for the Q-values."""
    shapes = (PATCH**2, 1), (2 * frames + CLOCK_STEPS, 128), (128, 128), (128, 1), (128, 5)
    keys, draw = jax.random.split(key, len(shapes)), jax.nn.initializers.lecun_normal()
    scales = 0, 1, 1, 1, 0
    return [(s * draw(k, n), jnp.zeros(n[1])) for k, n, s in zip(keys, shapes, scales, strict=True)]


def network(weights: Any, scenes: Any) -> Any:
    """The Q-values of uint8 scenes `(n, 64, 64, frames)`.

    A spatial softmax reduces each frame to one point. It starts as the center of brightness, which
    suits the blank look. A dueling head keeps the small gaps between actions apart from the value.
    """

    def layer(number: int, inputs: Any) -> Any:
        return inputs @ weights[number][0] + weights[number][1]

    frames, clock = scenes[:, 2:-2, 2:-2] / 255, scenes[:, 0, : 2 * CLOCK_STEPS : 2, 0] / 255
    count, side = len(frames), frames.shape[1] // PATCH
    patches = frames.reshape(count, side, PATCH, side, PATCH, -1).transpose(0, 5, 1, 3, 2, 4)
    patches = patches.reshape(count, -1, side**2, PATCH**2)
    attention = jax.nn.softmax(layer(0, patches)[..., 0] + jnp.log(patches.mean(axis=3) + 1e-6))
    places = (np.indices((side, side)).reshape(2, -1).T - side // 2) * PATCH / 8
    features = jnp.concatenate([(attention @ places).reshape(count, -1), clock], axis=1)
    for number in (1, 2):
        features = jax.nn.relu(jax.nn.standardize(layer(number, features)))
    advantages = layer(4, features) / 10
    return layer(3, features) + advantages - advantages.mean(axis=1, keepdims=True)


@partial(jax.jit, static_argnames=("env", "steps"))
def train(key: Any, params: Params, env: Env, steps: int) -> tuple[Any, dict[str, Any]]:
    """Return the weights, and for each round the errors in the states that it played."""
    rounds = steps // (NUM_ENVS * ROLLOUT_STEPS)
    batches = NUM_ENVS * ROLLOUT_STEPS // BATCH_SIZE
    rate = optax.linear_schedule(LEARNING_RATE, 0, rounds * EPOCHS * batches)
    epsilon = optax.linear_schedule(1, LAST_EPSILON, rounds // 5)
    optimizer = optax.chain(optax.clip_by_global_norm(1), optax.radam(rate))

    def act(weights: Any, chance: Any, now: Any, key: Any) -> tuple[Any, Any]:
        (scenes, states), (coin_key, action_key, step_key) = now, jax.random.split(key, 3)
        values = network(weights, scenes)
        explores = jax.random.bernoulli(coin_key, chance, (NUM_ENVS,))
        at_random = jax.random.randint(action_key, (NUM_ENVS,), 0, env.action_space(params).n)
        actions = jnp.where(explores, at_random, values.argmax(axis=1))
        keys = jax.random.split(step_key, NUM_ENVS)
        *following, rewards, ends, _ = jax.vmap(env.step, (0, 0, 0, None))(
            keys, states, actions, params
        )
        return tuple(following), (
            scenes,
            actions,
            rewards,
            ends,
            values,
            env.q_values(states, params),
        )

    def look_back(later: Any, step: Any) -> tuple[Any, Any]:
        rewards, ends, best = step
        target = rewards + DISCOUNT * ~ends * later
        return LAMBDA * target + (1 - LAMBDA) * best, target

    def loss(weights: Any, scenes: Any, actions: Any, targets: Any) -> Any:
        return jnp.mean((network(weights, scenes)[jnp.arange(BATCH_SIZE), actions] - targets) ** 2)

    def update(data: Any, learner: Any, rows: Any) -> tuple[Any, None]:
        weights, moments = learner
        gradient = jax.grad(loss)(weights, *(column[rows] for column in data))
        change, moments = optimizer.update(gradient, moments)
        return (optax.apply_updates(weights, change), moments), None

    def one_round(carried: Any, number: Any) -> tuple[Any, dict[str, Any]]:
        (learner, now), (play_key, order_key) = (
            carried,
            jax.random.split(jax.random.fold_in(key, number)),
        )
        keys = jax.random.split(play_key, ROLLOUT_STEPS)
        now, played = jax.lax.scan(partial(act, learner[0], epsilon(number)), now, keys)
        scenes, actions, rewards, ends, values, truth = played
        last, best = network(learner[0], now[0]).max(axis=1), values.max(axis=2)
        _, targets = jax.lax.scan(look_back, last, (rewards, ends, best), reverse=True)
        data = [jax.lax.collapse(column, 0, 2) for column in (scenes, actions, targets)]
        rows = jnp.tile(jnp.arange(targets.size), (EPOCHS, 1))
        rows = jax.random.permutation(order_key, rows, axis=1, independent=True)
        learner, _ = jax.lax.scan(partial(update, data), learner, rows.reshape(-1, BATCH_SIZE))
        greedy = jnp.take_along_axis(truth, values.argmax(axis=2, keepdims=True), axis=2)[..., 0]
        log = {
            "rms error": jnp.sqrt(jnp.mean((values - truth) ** 2)),
            "bias": jnp.mean(best - truth.max(axis=2)),
            "optimal actions": jnp.mean(greedy == truth.max(axis=2)),
        }
        return (learner, now), log

    key, weights_key, reset_key = jax.random.split(key, 3)
    weights = initial_weights(weights_key, env.observation_space(params).shape[-1])
    now = jax.vmap(env.reset, (0, None))(jax.random.split(reset_key, NUM_ENVS), params)
    start = (weights, optimizer.init(weights)), now
    ((weights, _), _), log = jax.lax.scan(one_round, start, jnp.arange(rounds))
    return weights, log


def as_q_function(weights: Any) -> Callable[[np.ndarray], Any]:
    """The network on a batch of the Gymnasium env's scenes, whose channels come first."""
    return jax.jit(lambda scenes: network(weights, jnp.moveaxis(scenes, 1, -1)))


def main(
    look: str = "blank", steps: int = 100_000, seed: int = 0, split: str = "validation"
) -> None:
    """Train on a look's training split. Score and diagnose the network on another of its splits."""
    env, params = make(GAME, split=f"{look}-train", discount=DISCOUNT)
    weights, log = train(jax.random.key(seed), params, env, steps)
    for part in np.array_split(np.arange(len(log["bias"])), REPORTS):
        figures = ", ".join(f"{name} {column[part].mean():.3f}" for name, column in log.items())
        print(f"{(part[-1] + 1) * NUM_ENVS * ROLLOUT_STEPS:>9,} steps: {figures}")
    q_function = as_q_function(weights)
    print(score_policy(lambda scene: q_function(scene[None]).argmax(), splits=[f"{look}-{split}"]))
    scored = gym.make(GAME, split=f"{look}-{split}")
    print(diagnose(scored, q_function, discount=DISCOUNT, task_indices=range(10)))


if __name__ == "__main__":
    typer.run(main)
