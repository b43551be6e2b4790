"""Giving an episode under way another future, of disturbances and of jobs."""

import copy
from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np

from tf_gym.compiled.jit import kernel, per_module
from tf_gym.envs.batch import Batch
from tf_gym.envs.episode import SETTLING_S
from tf_gym.scheduling.futures import Present, another_future
from tf_gym.scheduling.past import Past
from tf_gym.sim.engine import Engine
from tf_gym.sim.state import World
from tf_gym.workload.runs import PIECE


def redraw(
    batch: Batch, past: Past, origin_s: float, seed: int | None
) -> tuple[Past, np.random.Generator]:
    """Changes the future of a batch of one. Returns its new history, and a generator for later."""
    scenario, placement, _ = batch.source(0)
    control, w = scenario.control, World(batch.world(0))
    # The same seed gives another future at another moment, or in another episode.
    where = [int(w.head["seed"]) % 2**64, int(w.head["readings"])]
    rng = np.random.default_rng(None if seed is None else [seed, *where])
    end_s = SETTLING_S + (control.stack + 2 + control.episode_steps) * control.step_s
    jobs, slots = w.job[: w.head["jobs"]], w.slot[: w.head["slots"]]
    pieces = np.empty(len(slots), PIECE)
    pieces["node"], pieces["mask"] = slots["node"], slots["mask"]
    held = jobs["job_id"], jobs["first_slot"], jobs["nodes"], pieces
    present = Present(origin_s, float(w.head["now_s"]), end_s, *held)
    past, window = another_future(past, present, scenario, placement, rng)

    running = window.runs[: len(jobs)]
    stops_s = dict(zip(running["job_id"].tolist(), running["stop_s"].tolist(), strict=True))
    stop_s, key = [stops_s[job_id] for job_id in jobs["job_id"].tolist()], int(rng.integers(2**63))
    batch.set_history(0, window)["next_run"] = len(running)
    for buffer in batch.world(0), batch.twin(0):
        _reseeder(batch.engine)(buffer, np.array(stop_s), key)
    return past, rng


def sampling_apart(part: Any) -> Any:
    """A space that will give the same samples, and whose sampling leaves this one's alone."""
    # A deep copy would take a sixth of a fork's time, for bounds that never change.
    if isinstance(part, gym.Space):
        space = object.__new__(type(part))
        vars(space).update(sampling_apart(vars(part)))
        return space
    if isinstance(part, dict):
        return type(part)({name: sampling_apart(value) for name, value in part.items()})
    return copy.deepcopy(part) if isinstance(part, np.random.Generator) else part


@per_module
def _reseeder(engine: Engine) -> Callable[[np.ndarray, np.ndarray, int], None]:
    def reseed(buffer: np.ndarray, stop_s: np.ndarray, seed: int) -> None:
        w = World(buffer)
        for j in range(len(stop_s)):
            w.job[j].stop_s = stop_s[j]
        engine.reseed(w, seed)

    return kernel(reseed, engine)
