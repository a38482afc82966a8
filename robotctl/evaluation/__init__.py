"""Trials, grades and the demo."""
