"""What `ThunderfieldScheduler-v0` tells the shared commands."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, NamedTuple

from tf_gym.ids.entry import TRAINED, Entry, Leaderboard
from tf_gym.scheduler_env.actions import LEVERS
from tf_gym.scheduler_env.scoring import pool
from tf_gym.scheduling.public import Scheduler

_MOST_WEIGHTED_JCT = 1.05
_SCHEDULERS = ("hived", "tiresias", "compacting")
# The settings of the shipped `ppo`. agents/ppo.toml explains the keys.
_PPO = {
    "steps": 786_432,
    "round_steps": 98_304,
    "variations": [
        {"weight": 4},
        {"weight": 2, "preset": "queue-llm"},
        {"preset": "queue-capped"},
        # Many small jobs on a quiet cluster, as in real traces.
        {"preset": "philly", "overrides": {"workload": {"load": 0.6}}},
    ],
    "val_episodes": 8,
    "envs": 32,
    "n_steps": 128,
    "batch_size": 512,
    "epochs": 5,
    "learning_rate": 2e-3,
    "gamma": 0.9,
    "gae_lambda": 0.5,
    "ent_coef": 0.01,
    "final_ent_share": 0.0,
}


class Keywords(NamedTuple):
    """The environment's own."""

    reward: str = "forecast"


def _scheduler_row(given: Any) -> Callable[[Any], Any] | None:
    """A whole scheduler, by name or as a user's class, as a row of `compare`."""
    from tf_gym.replays.schedulers import SCHEDULERS, find_scheduler
    from tf_gym.scheduler_env.replaying import SchedulerRow

    is_named = isinstance(given, str) and given in SCHEDULERS
    if is_named or (inspect.isclass(given) and issubclass(given, Scheduler)):
        return functools.partial(SchedulerRow, find_scheduler(given))
    return None


ENTRY = Entry(
    id="ThunderfieldScheduler-v0",
    scenario="queue",
    engine="averaged",
    keywords=Keywords(),
    levers=LEVERS,
    controllers={
        "rule": "tf_gym.scheduler_env.rule:Rule",
        "ppo": TRAINED / "scheduler-ppo",
        "sb3-ppo": TRAINED / "scheduler-ppo",
        "ppo-seed-0": TRAINED / "scheduler-ppo-seed-0",
        "ppo-seed-2": TRAINED / "scheduler-ppo-seed-2",
        "search": "tf_gym.scheduler_env.search:Search",
    },
    adapt=_scheduler_row,
    as_scheduler="tf_gym.scheduler_env.replaying:as_scheduler",
    baseline="hived",
    compared=(*_SCHEDULERS, "rule", "ppo"),
    charted=(*_SCHEDULERS, "rule"),
    featured="ppo",
    edp={"energy_j": 1, "jct_s": 1},
    pool=pool,
    columns={
        "energy_ratio": "energy",
        "jct_ratio": "mean JCT",
        "weighted_jct_ratio": "JCT by GPUs",
        "p95_jct_ratio": "p95 JCT",
    },
    leaderboard=Leaderboard(
        presets=("queue", "queue-llm", "queue-capped"),
        controllers=(*_SCHEDULERS, "rule", "ppo"),
        is_valid=lambda row: row["weighted_jct_ratio"] <= _MOST_WEIGHTED_JCT,
        rule=f"on each task its completion times, weighted by GPUs, are at most "
        f"{_MOST_WEIGHTED_JCT} times the twin's",
    ),
    plot="tf_gym.scheduler_env.picture:plot_episode",
    learners={"ppo": _PPO},
)
