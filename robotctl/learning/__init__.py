"""Imitation and Q-learning. Importing this registers the pushing task with Gymnasium."""

import gymnasium

from robotctl.control.repertoire import ENVIRONMENT
from robotctl.evaluation.protocol import ACTIONS

gymnasium.register(ENVIRONMENT, "robotctl.learning.environment:PushEnv", max_episode_steps=ACTIONS["point"])
