"""The schedulers that a replay can name."""

import functools
from collections.abc import Callable
from typing import Any

from tf_gym.companions.colocation import Predictive, Reactive, Slot
from tf_gym.companions.job_options import planned_powerflow
from tf_gym.ids.registry import REGISTERED, entry_of
from tf_gym.scheduling.drf import Drf
from tf_gym.scheduling.fifo import Fifo
from tf_gym.scheduling.hived import Hived
from tf_gym.scheduling.interface import BaseScheduler, Setup
from tf_gym.scheduling.public import Hosted
from tf_gym.scheduling.recorded import Recorded
from tf_gym.scheduling.tiresias import Tiresias
from tf_gym.scheduling.whole_nodes import Compacting, WholeNodes
from tf_gym.support.errors import InputError, unknown
from tf_gym.support.references import is_reference, resolve

SCHEDULERS: dict[str, Callable[[Setup], BaseScheduler]] = {
    "fifo": Fifo,
    "tiresias": Tiresias,
    "hived": Hived,
    "whole-nodes": WholeNodes,
    "compacting": Compacting,
    "recorded": Recorded,
    "slot": Slot,
    "reactive": Reactive,
    "predictive": Predictive,
    "drf": Drf,
    "powerflow": planned_powerflow,
}


def find_scheduler(given: Any) -> Callable[[Setup], BaseScheduler]:
    """What makes a scheduler.

    Args:
        given: One of ours by name; a user's class, a function that makes one, or "module:name"; or
            a policy of an id whose policies are schedulers, as `load_controller` takes it.
    """
    if isinstance(given, str) and given in SCHEDULERS:
        return SCHEDULERS[given]
    found = resolve(given, "scheduler") if is_reference(given) else given
    for entry in map(entry_of, REGISTERED):
        if entry.as_scheduler and (make := resolve(entry.as_scheduler, "adapter")(found)):
            return make
    if not callable(found):
        error = unknown("scheduler", given, SCHEDULERS)
        raise InputError(
            f"{error} Or give a subclass of tf_gym.Scheduler, module:Class, or a policy for "
            "ThunderfieldScheduler-v0: rule, ppo or a run folder."
        )
    return functools.partial(Hosted, found)
