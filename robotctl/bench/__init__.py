"""Timing each stage on this machine."""
