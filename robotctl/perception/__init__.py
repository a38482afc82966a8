"""Self-calibration, scene memory and point tracking, all from RGB frames."""
