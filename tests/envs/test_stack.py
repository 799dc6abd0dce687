import gymnasium as gym
from gymnasium import wrappers
from stable_baselines3.common.monitor import Monitor

from dragonfly_env.envs.base import Stack
from dragonfly_env.wrappers import PixelObservation, RegretInfo


class Inverted(PixelObservation):
    def observation(self, observation):
        return 255 - super().observation(observation)


def test_plain_wrappers_change_nothing(make_env):
    pixels = PixelObservation(make_env(max_episode_steps=3))
    regret = RegretInfo(pixels)
    stack = Stack(wrappers.TimeLimit(regret, 4))
    assert (stack.core, stack.observer) == (pixels.unwrapped, pixels.observer)
    assert stack.observation_changers == stack.action_changers == ()
    assert (stack.others, stack.max_episode_steps) == ((regret,), 3)


def test_changes_to_the_observation_count_only_above_the_observer(make_env):
    doubled = wrappers.TransformObservation(make_env(), lambda x: 2 * x, None)
    assert Stack(doubled).observation_changers == (doubled,)
    assert Stack(PixelObservation(doubled)).observation_changers == ()
    inverted = Inverted(make_env())
    stacked = wrappers.FrameStackObservation(inverted, 2)
    assert Stack(stacked).observation_changers == (stacked, inverted)


def test_wrappers_that_may_change_actions_are_listed(make_env):
    mirrored = wrappers.TransformAction(make_env(), lambda action: 4 - action, None)
    sticky = wrappers.StickyAction(wrappers.ClipReward(mirrored, -1, 0), 0.5)
    skipping = wrappers.MaxAndSkipObservation(sticky, 2)
    assert Stack(skipping).action_changers == (skipping, sticky, mirrored)


class Bonus(gym.Wrapper):
    def step(self, action):
        observation, reward, *rest = super().step(action)
        return observation, reward + 1, *rest


def test_wrappers_that_may_change_values_are_listed(make_env):
    clipped = wrappers.ClipReward(Monitor(make_env()), -1, 0)
    scaled = wrappers.NormalizeReward(wrappers.FrameStackObservation(clipped, 2))
    bonus = Bonus(wrappers.NormalizeObservation(scaled))
    assert Stack(wrappers.TimeLimit(bonus, 2)).value_changers == (bonus, scaled, clipped)
