"""Predictors, their training, and checkpoints."""
