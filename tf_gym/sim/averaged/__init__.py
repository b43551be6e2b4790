"""The averaged engine, which solves for each job's mean iteration time. It is an `Engine`."""

from tf_gym.sim.averaged.changes import apply, exchange, launch, refresh, reindex, reseed, retune
from tf_gym.sim.averaged.events import advance, steady_until_s
from tf_gym.sim.averaged.progress import settle_all
from tf_gym.sim.indexing import restart

__all__ = ["NAME", "advance", "apply", "launch", "refresh", "reindex", "reseed", "restart"]
__all__ += ["exchange", "retune", "settle_all", "steady_until_s"]

NAME = "averaged"
