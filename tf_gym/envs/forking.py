"""Giving an episode under way another future, of disturbances and of jobs."""

from collections.abc import Callable

import numpy as np

from tf_gym.compiled.jit import kernel, per_module
from tf_gym.envs.batch import Batch
from tf_gym.envs.episode import SETTLING_S
from tf_gym.scheduling.futures import Past, Present, another_future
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
    present = Present(origin_s, float(w.head["now_s"]), end_s, _held(w))
    past, window = another_future(past, present, scenario, placement, rng)

    running = window.runs[: len(present.held)]
    batch.set_history(0, window)["next_run"] = len(running)
    stops_s = dict(zip(running["job_id"].tolist(), running["stop_s"].tolist(), strict=True))
    key = int(rng.integers(2**63))
    for buffer in batch.world(0), batch.twin(0):
        jobs = World(buffer).job[: len(running)]
        jobs["stop_s"][:] = [stops_s[job_id] for job_id in jobs["job_id"].tolist()]
        _reseeder(batch.engine)(buffer, key)
    return past, rng


def _held(w: World) -> dict[int, np.ndarray]:
    slots = w.slot[: w.head["slots"]]
    pieces = np.empty(len(slots), PIECE)
    pieces["node"], pieces["mask"] = slots["node"], slots["mask"]
    jobs = w.job[: w.head["jobs"]]
    return dict(
        zip(jobs["job_id"].tolist(), np.split(pieces, jobs["first_slot"][1:]), strict=False)
    )


@per_module
def _reseeder(engine: Engine) -> Callable[[np.ndarray, int], None]:
    def reseed(buffer: np.ndarray, seed: int) -> None:
        engine.reseed(World(buffer), seed)

    return kernel(reseed, engine)
