"""Imitation and Q-learning."""
