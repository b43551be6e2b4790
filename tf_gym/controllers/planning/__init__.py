"""The search behind `tuned` and `oracle`: the only code that looks inside the simulator."""
