"""The robot interface, rig files and the safety envelope."""
