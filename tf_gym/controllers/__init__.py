"""Everything that maps an observation to an action."""
