"""The exact engine, which follows every burst from event to event. It is an `Engine`."""

from tf_gym.sim.exact.accounts import settle_all
from tf_gym.sim.exact.changes import refresh, reindex, reseed, retune
from tf_gym.sim.exact.events import advance, apply, steady_until_s
from tf_gym.sim.exact.launching import launch
from tf_gym.sim.indexing import restart

__all__ = ["NAME", "advance", "apply", "launch", "refresh", "reindex", "reseed", "restart"]
__all__ += ["exchange", "retune", "settle_all", "steady_until_s"]

NAME = "exact"
# It has no earlier solution to start from.
exchange = reindex
