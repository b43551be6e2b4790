"""Thunderfield: energy-aware control of GPU clusters, as a Gymnasium environment.

Importing the package registers its environment ids. Everything else loads on first use, so that
making an environment never loads torch or matplotlib.
"""

import importlib
from typing import TYPE_CHECKING, Any

from tf_gym.ids import registry  # noqa: F401
from tf_gym.support.version import __version__

if TYPE_CHECKING:
    from tf_gym.calibration.analytic import analytic_edp
    from tf_gym.controllers.loading import load_controller
    from tf_gym.envs.pyg import to_pyg
    from tf_gym.envs.racks import RackParallelEnv
    from tf_gym.envs.sb3 import make_sb3_vec_env
    from tf_gym.evaluation.comparison import compare
    from tf_gym.replays.table import replay
    from tf_gym.scenario.loading import load_scenario
    from tf_gym.scenario.scenario import Scenario
    from tf_gym.scheduling.public import Scheduler
    from tf_gym.training.train import train

__all__ = [
    "Scenario",
    "Scheduler",
    "__version__",
    "analytic_edp",
    "compare",
    "load_controller",
    "load_scenario",
    "make_sb3_vec_env",
    "parallel_env",
    "replay",
    "to_pyg",
    "train",
]

_HOMES = {
    "Scenario": "scenario.scenario",
    "Scheduler": "scheduling.public",
    "analytic_edp": "calibration.analytic",
    "compare": "evaluation.comparison",
    "load_controller": "controllers.loading",
    "load_scenario": "scenario.loading",
    "make_sb3_vec_env": "envs.sb3",
    "replay": "replays.table",
    "to_pyg": "envs.pyg",
    "train": "training.train",
}


def parallel_env(**env_kwargs: Any) -> "RackParallelEnv":
    """Makes a PettingZoo parallel environment with one agent a rack. Needs the `pettingzoo` extra.

    Args:
        **env_kwargs: Those of `gym.make`, except `actions="discrete"`, and the id as `env`.
    """
    from tf_gym.envs.racks import RackParallelEnv

    return RackParallelEnv(**env_kwargs)


def __getattr__(name: str) -> Any:
    if name == "sb3":
        return importlib.import_module("tf_gym.sb3")
    if name not in _HOMES:
        raise AttributeError(f"module 'tf_gym' has no attribute {name!r}")
    return getattr(importlib.import_module(f"tf_gym.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
