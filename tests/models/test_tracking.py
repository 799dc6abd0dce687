import itertools
import time
import weakref
from concurrent.futures import ThreadPoolExecutor

import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dragonfly_env import Action, InputError
from dragonfly_env.models import Lattice, TrackingModel, value_cache
from dragonfly_env.vector import VectorTrackEnv

moves = st.tuples(st.integers(-3, 3), st.integers(-3, 3))


@given(
    seed=st.integers(0, 999),
    controls=st.lists(moves, max_size=6),
    shape=st.tuples(st.integers(1, 9), st.integers(1, 9)),
    distance=st.sampled_from(["squared", "absolute"]),
    slip=st.sampled_from([0, 0.3]),
    outcomes=st.integers(1, 3),
    discount=st.sampled_from([1, 0.9, 0]),
)
def test_the_stencil_equals_the_plain_backup(
    seed, controls, shape, distance, slip, outcomes, discount
):
    rng = np.random.default_rng(seed)
    lattice = Lattice.through((2, 2), region_size=5, width=5 * shape[0], height=5 * shape[1])
    model = TrackingModel(
        lattice,
        rng.integers(-5, 50, (7, outcomes, 2)),
        rng.dirichlet(np.ones(outcomes), 7),
        controls=[*controls, (0, 0)],
        distance=distance,
        slip=slip,
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("dragonfly_env.models.tracking._WORTH_COMPILING", 0)
        compiled = model.solve(discount)
    values = np.zeros(model.n_states)
    for stage in reversed(range(7)):
        values = model.backup(stage, values, discount)
        np.testing.assert_allclose(compiled[stage], values, rtol=1e-12)


@pytest.mark.parametrize(
    "controls", [[(-1, 0), (1, 0), (0, -1), (0, 1), (0, 0)], [(1, 1), (-2, 0)]]
)
def test_reachable_states_are_those_that_some_actions_reach(make_task, controls):
    task = make_task(1)
    model = TrackingModel(task.lattice, task.targets, controls=controls)
    points = {tuple(point): state for state, point in enumerate(model.positions.tolist())}
    for stage in (4, 0, 2, 5):
        ends = set()
        for plan in itertools.product(controls, repeat=stage):
            x, y = task.start
            for dx, dy in plan:
                if (x + 10 * dx, y + 10 * dy) in points:
                    x, y = x + 10 * dx, y + 10 * dy
            ends.add(points[x, y])
        assert model.reachable(stage).tolist() == sorted(ends)


def test_ties_go_to_stay_and_then_to_the_lowest_action(make_task):
    task = make_task()
    model = TrackingModel(task.lattice, task.targets)
    costs = np.array([[1, 1, 1, 1, 1], [2, 1, 1, 3, 2], [2, 1, 1, 3, 1.05]])
    assert model.best_actions(costs).tolist() == [Action.STAY, Action.RIGHT, Action.RIGHT]
    assert model.best_actions(costs, 0.1).tolist() == [Action.STAY, Action.RIGHT, Action.STAY]


def test_a_table_past_the_limit_is_refused():
    lattice = Lattice.through((0, 0), region_size=4, width=1000, height=1000)
    with pytest.raises(InputError, match=r"20,000 stages of 62,500 states.*frame_stride"):
        TrackingModel(lattice, np.zeros((20_000, 2))).solve()


class Toll(TrackingModel):
    def cost(self, stage, states):
        return super().cost(stage, states) + 500 * (np.asarray(states) % 2)


class Chebyshev(TrackingModel):
    def distance(self, dx, dy):
        return np.maximum(abs(dx), abs(dy))


class Pessimist(TrackingModel):
    def expect(self, states, successor_values):
        return successor_values.max(axis=-1) + 1


class Wall(TrackingModel):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.successors[:, Action.RIGHT, 0] = np.arange(self.n_states)


def patched(*arguments):
    model = TrackingModel(*arguments)
    model.cost = Toll(*arguments).cost
    return model


@pytest.mark.parametrize("make", [Toll, Chebyshev, Pessimist, Wall, patched])
def test_a_long_task_is_solved_with_whatever_a_subclass_changed(make):
    lattice = Lattice.through((0, 0), region_size=5, width=55, height=50)
    targets = np.random.default_rng(0).integers(0, 50, (200, 2))
    model, values = make(lattice, targets), np.zeros(len(lattice))
    for stage in reversed(range(200)):
        values = model.backup(stage, values)
    assert np.array_equal(model.solve()[0], values)
    assert not np.array_equal(TrackingModel(lattice, targets).solve()[0], values)


def test_envs_charge_a_subclasss_own_cost(make_env):
    env = make_env().unwrapped
    env.scenario.model = model = Toll(env.task.lattice, env.task.targets)
    envs = VectorTrackEnv(env, num_envs=1)
    env.reset(), envs.reset()
    infos = [(env.step(action)[4], envs.step([action])[4]) for action in (0, 1, 2, 3)]
    assert any(info["state"] % 2 for info, _ in infos)
    for info, batched in infos:
        assert info["cost"] == batched["cost"][0] == model.cost(info["stage"], info["state"])


def test_value_tables_are_bounded_in_bytes_over_all_models(make_task, monkeypatch):
    task = make_task()
    models = [TrackingModel(task.lattice, task.targets + shift) for shift in range(5)]
    size = models[0].solve().nbytes + 400  # An entry's overhead.
    monkeypatch.setattr(value_cache, "max_bytes", 3 * size)
    value_cache.clear()
    tables = [weakref.ref(models[i].optimal_values(0).base) for i in (0, 1, 2, 0, 3, 4)]
    assert [table() is not None for table in tables] == [True, False, False, True, True, True]
    assert np.array_equal(models[1].optimal_values(2), models[1].solve()[2])
    assert value_cache.nbytes == 3 * size
    del models
    assert (value_cache.nbytes, [table() for table in tables]) == (0, [None] * 6)


def test_threads_that_fill_the_same_tables_get_what_one_thread_does(monkeypatch):
    monkeypatch.setattr(value_cache, "max_bytes", 100_000)
    monkeypatch.setattr("dragonfly_env.envs.track._MAX_SCENARIO_BYTES", 60_000)
    lattice = Lattice.through((0, 0), region_size=2, width=120, height=120)

    def fill(model, scenarios):
        sizes = [len(model.reachable(stage)) for stage in range(60)]
        return sizes, [scenarios[i % 7].model.optimal_values(0).sum() for i in range(21)]

    def fresh():
        env = gym.make("DragonflyTrack-v0", task=range(7))
        return TrackingModel(lattice, np.zeros((60, 2))), env.unwrapped.scenarios

    def pack_slowly(bits, pack=np.packbits):
        time.sleep(0.001)  # Lets the other threads in, between finding a stage and storing it.
        return pack(bits)

    expected, shared = fill(*fresh()), fresh()
    assert expected[0] == [(stage + 1) * (stage + 2) // 2 for stage in range(60)]
    monkeypatch.setattr(np, "packbits", pack_slowly)
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda _: fill(*shared), range(4)))
    assert [*results, fill(*shared)] == [expected] * 5
