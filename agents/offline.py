"""Offline data sets of the game, in Minari's format, with the true Q-values of every state."""

import os
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

from agents.baselines import Lookahead
from agents.policy import Policy, as_policy
from agents.values import survey
from dragonfly_env import InputError, q_values
from dragonfly_env.envs.stack import stack_of
from dragonfly_env.utils.errors import one_of, whole_number
from dragonfly_env.utils.files import user_path, writing
from dragonfly_env.utils.progress import progress

FORMAT_VERSION = 1

NOISE = {"random": (1.0,), "medium": (0.15,), "expert": (0.02,), "mixed": (1.0, 0.15, 0.02)}
"""Each quality's chance of a random action. Where there are several, each episode draws one."""

_PLACE = ("task_index", "task_key", "stage", "state")

_Episode = dict[str, np.ndarray]


def record_dataset(
    dataset_id: str,
    *,
    split: str = "blank-train",
    quality: str | None = None,
    steps: int = 100_000,
    seed: int = 0,
    policy: Any = None,
    data: str | os.PathLike[str] | None = None,
) -> Any:
    """Play `DragonflyTrackGame-v0`, store the episodes as a local Minari data set, and return it.

    The same arguments give the same data. The data set appears only once it is whole, and one that
    exists is never replaced. This needs the `offline` extra.

    An episode's `infos` have a row for each observation: the optimal policy's undiscounted
    `q_values`, the behavior's `action_probabilities` (uniform once the episode has terminated), and
    the `task_index`, `task_key`, `stage` and `state`.

    Args:
        dataset_id: Minari's name for it, such as `"dragonfly/medium-v0"`.
        split: the split of `visual-v2` to play.
        quality: the behavior is `Lookahead` on the frames that the scene shows, with a chance of a
            random action: 1 for `"random"`, 0.15 for `"medium"` (the default) and 0.02 for
            `"expert"`. With `"mixed"`, each episode draws one of the three.
        steps: the number of steps. The last episode is truncated there.
        seed: draws the tasks and the actions.
        policy: a behavior in place of `quality`. It may be anything that `policy_values` takes.
        data: the folder of the real clips, for a split that needs them.
    """
    try:
        import h5py  # noqa: F401
        import minari
    except ModuleNotFoundError as error:
        raise ImportError(
            "record_dataset needs Minari: install dragonfly-env[offline], on Python 3.11 or later"
        ) from error

    steps, seed = whole_number("steps", steps, 1), whole_number("seed", seed)
    if policy is not None and quality is not None:
        raise InputError("give either quality= or policy=, not both")
    folder = _free_folder(dataset_id)
    options: Any = {} if data is None else {"data": str(user_path("data", data))}
    env = gym.make("DragonflyTrackGame-v0", split=split, **options)
    stack = stack_of(env)
    if policy is None:
        quality = one_of("quality", "medium" if quality is None else quality, NOISE)
        policy = Lookahead(env, depth=stack.core.scenario.preview)
    noises = NOISE[quality] if quality else (0.0,)
    ask = as_policy(policy, env, role="policy")
    survey(ask, stack.core.scenario)

    behavior = f"Lookahead with noise ({quality})" if quality else "a given policy"
    metadata = {
        "dataset_id": dataset_id,
        "minari_version": minari.__version__,
        "dragonfly_version": FORMAT_VERSION,
        "algorithm_name": behavior,
        "description": f"{steps:,} steps of {behavior} on {split}, with seed {seed}.",
        "requirements": ["dragonfly-env"],
    }
    root = minari.storage.get_dataset_path()
    # Minari doesn't list hidden folders, so it never sees one that a killed process left behind.
    with writing(folder), tempfile.TemporaryDirectory(prefix=".recording-", dir=root) as scratch:
        draft = Path(scratch, "dataset")
        _write(draft / "data", env, _play(env, ask, noises, steps, seed), metadata)
        namespace = dataset_id.rpartition("/")[0]
        if namespace and namespace not in minari.namespace.list_local_namespaces():
            minari.namespace.create_namespace(namespace)
        draft.rename(_free_folder(dataset_id))
    return minari.load_dataset(dataset_id)


def _free_folder(dataset_id: str) -> Path:
    from minari.dataset.minari_dataset import parse_dataset_id
    from minari.storage import get_dataset_path

    try:
        parse_dataset_id(dataset_id)
    except (TypeError, ValueError):
        raise InputError(
            "dataset_id must be a name and a version, such as 'dragonfly/medium-v0', not "
            f"{dataset_id!r}"
        ) from None
    if (folder := get_dataset_path(dataset_id)).exists():
        raise InputError(
            f"the data set {dataset_id} exists, in {folder}. Open it with minari.load_dataset, "
            "give another id, or remove it with minari.delete_dataset."
        )
    return folder


def _play(
    env: gym.Env, ask: Policy, noises: Sequence[float], steps: int, seed: int
) -> Iterator[_Episode]:
    core, rng = stack_of(env).core, np.random.default_rng(seed)
    uniform = np.full(core.model.n_actions, 1 / core.model.n_actions)

    def behavior(noise: float) -> np.ndarray:
        said = ask.ask(core.scenario, np.array([core.stage]), np.array([core.state]))
        return (1 - noise) * said.probabilities[0] + noise * uniform

    rows: list[tuple[Any, ...]] = []
    for step in progress(range(steps), "Recording"):
        if not rows:
            noise = rng.choice(noises)
            start = env.reset(options={"task_index": rng.integers(len(core.scenarios))})
            rows, outcomes = [(*start, behavior(noise))], []
        action = rng.choice(len(uniform), p=rows[-1][2])
        observation, reward, terminated, _, info = env.step(action)
        truncated = step + 1 == steps and not terminated
        rows.append((observation, info, uniform if terminated else behavior(noise)))
        outcomes.append((action, reward, terminated, truncated))
        if terminated or truncated:
            yield _as_arrays(env, rows, outcomes)
            rows = []


def _as_arrays(env: gym.Env, rows: Sequence[Any], outcomes: Sequence[Any]) -> _Episode:
    """An episode's arrays, by their paths in Minari's HDF5 format."""
    observations, infos, probabilities = zip(*rows, strict=True)
    names = "actions", "rewards", "terminations", "truncations"
    columns = {
        "observations": observations,
        **dict(zip(names, zip(*outcomes, strict=True), strict=True)),
        **{f"infos/{name}": [info[name] for info in infos] for name in _PLACE},
        "infos/q_values": q_values(env, infos),
        "infos/action_probabilities": probabilities,
    }
    return {path: np.array(column) for path, column in columns.items()}


def _write(
    path: Path, env: gym.Env, episodes: Iterable[_Episode], metadata: dict[str, Any]
) -> None:
    """Minari's own writer compresses only with JPEG, so the episodes are written here."""
    import h5py
    from minari.dataset.minari_storage import MinariStorage

    path.parent.mkdir()
    spaces = env.observation_space, env.action_space
    storage = MinariStorage.new(path, *spaces, env.spec, "hdf5", jpeg_encoding=False)
    totals = {"total_episodes": 0, "total_steps": 0}
    with h5py.File(path / "main_data.hdf5", "w", track_order=True) as file:
        for number, episode in enumerate(episodes):
            group, rewards = file.create_group(f"episode_{number}"), episode["rewards"]
            group.attrs.update(id=number, total_steps=len(rewards), rewards_sum=rewards.sum())
            scenes = episode.pop("observations")
            # In one chunk, gzip finds each frame again in the scenes that follow.
            group.create_dataset("observations", data=scenes, chunks=scenes.shape, compression=4)
            group.update(episode)
            totals["total_episodes"] += 1
            totals["total_steps"] += len(rewards)
    storage.update_metadata({**metadata, **totals, "dataset_size": storage.get_size()})
