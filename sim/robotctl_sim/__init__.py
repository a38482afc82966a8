"""PyBullet rigs, objects, and the benchmark with its judge."""
