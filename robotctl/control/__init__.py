"""Goals, costs, planning, and the closed loop."""
