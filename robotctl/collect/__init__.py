"""Unattended collection of random pushes."""
