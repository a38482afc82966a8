"""Bringing a real arm up, and checking that a rig is fit to run."""
