"""Value iteration, tabular Q-learning and DQN, for any Gymnasium environment with discrete actions."""
