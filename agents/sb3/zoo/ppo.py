"""For RL Zoo: `--algo ppo --conf-file agents.sb3.zoo.ppo`."""

from agents.hyperparameters import zoo_config

hyperparams = zoo_config("ppo")
