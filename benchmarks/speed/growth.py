"""How cost grows: the time of ten times the work, over that of the work."""

import functools
import itertools
import math
from collections.abc import Iterator

import numpy as np

from benchmarks.speed.bench import Bench, Row, Timer, timer_of
from benchmarks.speed.timers import capped, held_down, sized, tenants
from tf_gym.controllers.tuned import Tuned
from tf_gym.envs.single import ThunderfieldEnv
from tf_gym.envs.vector import ThunderfieldVectorEnv
from tf_gym.replays.schedulers import SCHEDULERS
from tf_gym.scenario.loading import load_scenario
from tf_gym.scenario.scenario import Scenario
from tf_gym.scheduling.interface import Setup, play
from tf_gym.scheduling.nominal import NominalMachines
from tf_gym.scheduling.pools import episode_pool
from tf_gym.scheduling.queueing import queue_timeline
from tf_gym.workload.generators import make_generator

ROUNDS = 3


def queue(jobs: int) -> Timer:
    """The 2D-LAS queue, with all jobs submitted at once."""
    scenario = load_scenario()
    batch = _all_at_once(scenario, jobs)
    return timer_of(lambda: queue_timeline(batch, scenario.cluster.gpus, scenario.scheduling))


def overloaded_reset(gpus: int) -> Timer:
    """The first reset, with one-GPU jobs at a load of 2."""
    return _resets(gpus, "tiresias", load=2, gpu_time_by_size={1: 1.0})


def hived_reset(gpus: int) -> Timer:
    """The first reset under HiveD, with the default jobs."""
    return _resets(gpus, "hived")


def history(placement: str, gpus: int) -> Timer:
    """One history. A reset would add the engine's settling, which is dear if jobs are scattered."""
    scenario = load_scenario(sized(gpus))
    pool, episodes = episode_pool(scenario, placement, "train"), itertools.count()
    return timer_of(lambda: pool.window(next(episodes)))


def nominal_replay(scheduler: str, jobs: int) -> Timer:
    """A scheduler's own share of a replay, with all jobs submitted at once."""
    scenario = load_scenario()
    setup = Setup(scenario, _all_at_once(scenario, jobs), nominal=True)
    return timer_of(lambda: play(SCHEDULERS[scheduler](setup), NominalMachines(setup)))


def tuned_plan(episodes: int, gpus: int) -> Timer:
    """One plan under Tiresias, for each of some episodes."""
    envs = ThunderfieldVectorEnv(episodes, sized(gpus), engine="averaged")
    obs, _ = envs.reset(options={"episode": 0})
    planners = iter([Tuned(envs) for _ in range(ROUNDS)])
    return timer_of(lambda: next(planners).predict(obs))


def _all_at_once(scenario: Scenario, count: int) -> np.ndarray:
    jobs = make_generator(scenario).draw(np.random.default_rng(0), count, warm=False)
    jobs["submit_s"] = 0
    return jobs


def _resets(gpus: int, placement: str, **workload: object) -> Timer:
    """Each call takes the next history, so each is a first reset."""
    scenario = sized(gpus, workload=workload)
    env, episodes = ThunderfieldEnv(scenario, placement), itertools.count()
    return timer_of(lambda: env.reset(options={"episode": next(episodes)}))


def growth(bench: Bench) -> Iterator[Row]:
    """Each kind of work at two sizes."""
    bind = functools.partial
    # What is timed, its timer for a size, that size in full and tiny, and its unit.
    cases = [
        ("A step of `supercloud` under a site cap, exact", bind(capped, bench), 14, 1, "racks"),
        ("A step of one-GPU jobs under a cap that binds", bind(held_down, bench), 256, 128, "GPUs"),
        ("A nominal replay under `drf`", bind(tenants, bench), 1000, 4, "tenants"),
        ("The 2D-LAS queue, all jobs at once", queue, 3000, 4, "jobs"),
        ("A first `reset`, one-GPU jobs at a load of 2", overloaded_reset, 256, 128, "GPUs"),
        ("A first `reset` under `hived`", hived_reset, 6528, 128, "GPUs"),
        ("16 plans of `tuned`", bind(tuned_plan, bench.size(16, 1)), 256, 128, "GPUs"),
        *(
            (f"A history under `{name}`", bind(history, name), 6528, 128, "GPUs")
            for name in ("whole-nodes", "compacting")
        ),
        *(
            (f"A nominal replay under `{name}`", bind(nominal_replay, name), 1000, 4, "jobs")
            for name in ("tiresias", "hived", "compacting")
        ),
    ]
    targets = {"racks": 20, "tenants": 15}
    for title, prepare, full, tiny, unit in cases:
        small, large = bench.size((full, 10 * full), (tiny, 2 * tiny))
        small_s, large_s = bench.seconds(prepare(small), prepare(large), rounds=ROUNDS)
        target = targets.get(unit, math.inf)
        yield Row(f"{title}, {large:,} {unit}", large_s, f"{small:,} {unit}", small_s, target)
