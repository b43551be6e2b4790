"""The search behind `tuned`, `planner` and `oracle`, on the simulator's own records."""
