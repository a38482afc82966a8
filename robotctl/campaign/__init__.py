"""Run files: collecting, training and evaluating in one command."""
