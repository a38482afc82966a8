"""Stand-ins for real arms: each speaks its vendor's wire protocol, and moves an arm in PyBullet in real time."""
