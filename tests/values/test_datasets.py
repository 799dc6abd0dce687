import os
import signal
import sys
import time
import tracemalloc
from itertools import islice
from subprocess import PIPE, STDOUT, Popen

import gymnasium as gym
import numpy as np
import pytest

from agents import Lookahead, record_dataset
from dragonfly_env import InputError, q_values

minari = pytest.importorskip("minari", minversion="0.5.4")
pytestmark = [
    pytest.mark.slow,
    # A checkout on the path has no record of being installed.
    pytest.mark.filterwarnings("ignore:Package dragonfly-env is not installed"),
]


@pytest.fixture(autouse=True)
def root(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    return tmp_path


def record(name="dragonfly/test-v0", **options):
    return record_dataset(name, **{"split": "blank-validation", "steps": 40, **options})


def stay(scenes):
    return np.full(len(scenes), 4)


def test_the_recovered_env_replays_it_exactly_and_it_is_small(root):
    dataset = record(split="plain-validation", quality="mixed", steps=150)
    env = dataset.recover_environment()
    planner, noises = Lookahead(env, depth=5), set()
    for episode in dataset:
        infos = episode.infos
        observation, info = env.reset(options={"task_index": infos["task_index"][0]})
        for step, action in enumerate(episode.actions):
            assert np.array_equal(observation, episode.observations[step])
            assert np.array_equal(q_values(env, info), infos["q_values"][step])
            noise = 5 * infos["action_probabilities"][0].min()
            expected = noise / 5 + (1 - noise) * np.eye(5)[planner.act(observation, info)]
            np.testing.assert_allclose(infos["action_probabilities"][step], expected)
            observation, *outcome, _, info = env.step(action)
            assert outcome == [episode.rewards[step], episode.terminations[step]]
        assert np.array_equal(observation, episode.observations[-1])
        assert np.array_equal(q_values(env, infos), infos["q_values"])
        assert episode.terminations[-1] != episode.truncations[-1]
        noises.add(round(noise, 6))
    assert noises == {1, 0.15, 0.02}
    assert dataset.total_steps == sum(map(len, dataset)) == 150
    assert sum(file.stat().st_size for file in root.rglob("*")) < 150 * 10_000
    assert list(minari.list_local_datasets()) == ["dragonfly/test-v0"]
    assert minari.namespace.list_local_namespaces() == ["dragonfly"]


def test_actions_follow_the_stored_probabilities_and_the_seed():
    def policy(scenes):
        return np.tile([0.1, 0.1, 0, 0, 0.8], (len(scenes), 1))

    first, again, other = (
        np.concatenate([e.actions for e in record(f"a-v{i}", policy=policy, steps=100, seed=seed)])
        for i, seed in enumerate([0, 0, 1])
    )
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)
    np.testing.assert_allclose(np.bincount(first) / 100, [0.1, 0.1, 0, 0, 0.8], atol=0.1)


@pytest.mark.parametrize("failure", [KeyboardInterrupt, ZeroDivisionError])
def test_a_failure_leaves_nothing(root, failure):
    calls = iter(range(30, -1, -1))

    def policy(scenes):
        if not next(calls):
            assert minari.list_local_datasets() == {}
            raise failure
        return stay(scenes)

    with pytest.raises(failure):
        record(policy=policy)
    assert list(root.iterdir()) == []


def test_an_id_is_never_overwritten_even_if_it_is_taken_meanwhile(root):
    def policy(scenes):
        if len(scenes) == 1 and not minari.list_local_datasets():
            record(steps=3)
        return stay(scenes)

    for options in ({"policy": policy}, {}):
        with pytest.raises(InputError, match="exists"):
            record(**options)
    assert minari.load_dataset("dragonfly/test-v0").total_steps == 3
    assert [path.name for path in root.iterdir()] == ["dragonfly"]


def test_memory_does_not_grow_with_the_steps():
    record("warm-v0", policy=stay, steps=600)
    tracemalloc.start()
    record(policy=stay, steps=600)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 300 * 6 * 64 * 64  # A policy is asked about 256 scenes at once.


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"name": "no-version"}, "dataset_id must be"),
        ({"name": "../up-v0"}, "dataset_id must be"),
        ({"quality": "good"}, "quality must be one of"),
        ({"quality": "expert", "policy": stay}, "not both"),
        ({"steps": 0}, "steps must be"),
        ({"split": "train"}, "no split 'train'"),
        ({"policy": lambda x: [gym.spaces.Discrete(5).sample() for _ in x]}, "its probabilities"),
    ],
)
def test_bad_arguments_are_refused(root, options, message):
    with pytest.raises(InputError, match=message):
        record(**options)
    assert list(root.iterdir()) == []


def test_the_error_without_minari_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "minari", None)
    with pytest.raises(ImportError, match=r"dragonfly-env\[offline\]"):
        record()


RECORDER = """
import resource, sys
import numpy as np
from agents import record_dataset

def policy(scenes):
    if len(scenes) == 1:
        print(flush=True)
    return np.full(len(scenes), 4)

for limit in map(int, sys.argv[1:]):
    resource.setrlimit(resource.RLIMIT_FSIZE, (limit, -1))
    try:
        record_dataset("dragonfly/big-v0", split="blank-validation", steps=10**6, policy=policy)
    except (OSError, KeyboardInterrupt) as error:
        print(type(error).__name__, flush=True)
"""


def recorder(*limits):
    """A process that starts a recording under each limit on a file's size, and prints each step."""
    pytest.importorskip("resource")
    command = [sys.executable, "-c", RECORDER, *map(str, limits)]
    return Popen(command, stdout=PIPE, stderr=STDOUT, text=True)


def test_a_full_disk_stops_it_at_once_and_leaves_nothing(root):
    with recorder(0, 100_000, 300_000, 1_000_000) as process:
        printed = process.stdout.read()
    assert (process.returncode, printed.split()) == (0, ["WriteError"] * 4)
    assert printed.count("\n") < 3000
    assert list(root.iterdir()) == []


def test_ctrl_c_always_stops_it_and_even_a_kill_leaves_nothing(root):
    with recorder(*[-1] * 16) as process:
        for steps in range(16):
            assert not any(process.stdout.readline().strip() for _ in range(10 + steps))
            process.send_signal(signal.SIGINT if steps < 15 else signal.SIGKILL)
            later = filter(str.strip, islice(process.stdout, 500))
            assert next(later, "") == ("KeyboardInterrupt\n" if steps < 15 else "")
    assert list(root.iterdir()) == []


def test_an_abandoned_draft_is_removed_and_a_relative_folder_works(root, monkeypatch):
    monkeypatch.chdir(root)
    monkeypatch.setenv("MINARI_DATASETS_PATH", "sets")
    for name, age in (("old", 3600), ("live", 0)):
        (draft := root / "sets" / f".recording-{name}").mkdir(parents=True)
        os.utime(draft, (time.time() - age,) * 2)
    assert record().total_steps == 40
    assert sorted(os.listdir("sets")) == [".recording-live", "dragonfly"]  # noqa: PTH208


@pytest.mark.parametrize("suite", ["visual-v2", "live-v1"])
def test_a_normalized_score_runs_from_random_play_to_the_optimum(suite):
    dataset = record_dataset("ends-v0", suite=suite, split="blank-validation", steps=5)
    env = dataset.recover_environment()
    best = [q_values(env, env.reset(options={"task_index": i})[1]).max() for i in range(50)]
    assert dataset[0].observations.shape[1] == (6 if suite == "visual-v2" else 4)
    assert minari.get_normalized_score(dataset, np.array(best)).mean() == pytest.approx(1)

    bare, rng, returns = env.unwrapped, np.random.default_rng(0), np.zeros(1500)
    for episode in range(len(returns)):
        bare.reset(options={"task_index": episode % 50})
        is_over = False
        while not is_over:
            _, reward, is_over, _, _ = bare.step(rng.integers(5))
            returns[episode] += reward
    assert minari.get_normalized_score(dataset, returns).mean() == pytest.approx(0, abs=0.01)
