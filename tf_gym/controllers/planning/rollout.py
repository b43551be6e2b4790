"""Trying an action on a copy of the simulator, under future draws other than the real ones."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from tf_gym.compiled.jit import inner, kernel, per_module
from tf_gym.controllers.planning.sandbox import Sandbox, fill, sandbox_for
from tf_gym.sim import draws
from tf_gym.sim.engine import Engine
from tf_gym.sim.state import World, clear_totals
from tf_gym.tasks.task import Task
from tf_gym.telemetry.commands import Commands
from tf_gym.telemetry.readings import Telemetry

# The action is repeated until any limit has slewed and any grouping is built; then it just holds.
_REPEATS = 5


class Outcome(NamedTuple):
    """The log of a rollout's EDP, and each job's work in it, (jobs,)."""

    log_edp: float
    work_gpu_s: np.ndarray


class Rollouts:
    """Holds an action for `horizon_s` in each of several futures, the same for every action."""

    def __init__(
        self, task: Task, engine: Engine, world: np.ndarray, horizon_s: float, futures: int
    ) -> None:
        self._roll = _roller(task, engine)
        self._box, self._horizon_s, self._futures = sandbox_for(world), horizon_s, futures

    def try_action(self, world: np.ndarray, action: np.ndarray) -> Outcome:
        """What the action leads to."""
        w = World(Sandbox(self._box).world)
        energy_j, works = 0.0, []
        for future in range(self._futures):
            self._roll(world, self._box, action, self._horizon_s, future)
            energy_j += w.head["energy_j"]
            works.append(w.job["step_work_gpu_s"][: w.head["jobs"]].copy())
        work = np.sum(works, axis=0) + 1e-12
        return Outcome(math.log(energy_j) - 2 * math.log(work.sum() + 1e-12), work)


@per_module
def _roller(task: Task, engine: Engine) -> Callable[..., None]:
    def roll(
        world: np.ndarray, box: np.ndarray, action: np.ndarray, horizon_s: float, future: int
    ) -> None:
        branch(engine, World(world), Sandbox(box), future)
        hold(task, engine, Sandbox(box), action, horizon_s, _REPEATS)

    return kernel(roll, task, engine)


@inner
def branch(engine: Engine, source: World, box: Sandbox, future: int) -> None:
    """Fills a sandbox with a copy of `source` that meets the draws of the numbered future."""
    w = fill(box, source)
    for j in range(w.head.jobs):
        # No job ends or changes phase: when it will is not for a controller to know.
        w.job[j].goal_gpu_s = w.job[j].flip_s = np.inf
    engine.reseed(w, draws.mix(w.head.seed, future))


@inner
def hold(
    task: Task, engine: Engine, box: Sandbox, action: np.ndarray, horizon_s: float, repeats: int
) -> None:
    """Takes an action for `repeats` steps and holds it. Leaves the totals of just `horizon_s`."""
    w, commands = World(box.world), Commands(box.commands)
    task.decode(Telemetry(box.telemetry), action, commands)
    clear_totals(w)
    end_s = w.head.now_s + horizon_s
    for _ in range(repeats):
        engine.apply(w, commands)
        engine.advance(w, min(end_s, w.head.now_s + w.head.step_s))
    engine.advance(w, end_s)
