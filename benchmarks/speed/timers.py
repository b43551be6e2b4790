"""Timers that use only public names, so that they run in an older checkout as well."""

import copy
import itertools
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

import tf_gym
from benchmarks.speed.bench import Bench, Clock, Timer, timer_of

ID, SITE_ID = "Thunderfield-v0", "ThunderfieldSite-v0"
POD_GPUS = 128
# For each size in GPUs: the episodes that one round plays, and the steps of each.
ROUND = {256: (16, 128), 2_560: (4, 32), 16_384: (1, 8)}


def sized(gpus: int, **sections: Any) -> dict[str, Any]:
    """`default` with more or fewer pods."""
    return {"cluster": {"pods": gpus // POD_GPUS}, **sections}


def random_actions(space: gym.Space, count: int) -> list[Any]:
    """The same ones in every run."""
    space = copy.deepcopy(space)
    space.seed(0)
    return [space.sample() for _ in range(count)]


def stepping(
    reset: Callable[[int], object],
    step: Callable[[Any], object],
    actions: list[Any],
    episodes: int,
    envs: int = 1,
) -> Timer:
    """The mean time of an environment's step, over the same starts of episodes in every round."""

    def timer(clock: Clock) -> float:
        total_s = 0.0
        for episode in range(episodes):
            reset(episode)
            # Gymnasium checks the first step, slowly.
            step(actions[-1])
            began_s = clock()
            for action in actions:
                step(action)
            total_s += clock() - began_s
        return total_s / (episodes * len(actions) * envs)

    return timer


def single(bench: Bench, gpus: int = 256, env_id: str = ID, **keywords: Any) -> Timer:
    """A step through `gym.make`."""
    env = gym.make(env_id, **{"scenario": sized(gpus), **keywords})
    episodes, steps = bench.size(ROUND[gpus], (1, 2))
    actions = random_actions(env.action_space, max(1, steps // keywords.get("hold", 1)))
    return stepping(lambda n: env.reset(options={"episode": n}), env.step, actions, episodes)


def capped(bench: Bench, racks: int, engine: str = "exact") -> Timer:
    """A step of `supercloud` under a moving site cap. Its 14 racks run about 225 jobs at once."""
    changes = {"cluster": {"racks_per_pod": racks}, "power": {"site_cap": {}}}
    scenario = tf_gym.load_scenario("supercloud", changes)
    return single(bench, 2_560, SITE_ID, scenario=scenario, engine=engine)


def held_down(bench: Bench, gpus: int) -> Timer:
    """A step of one-GPU jobs under a moving site cap that binds."""
    changes = sized(gpus, workload={"gpu_time_by_size": {1: 1.0}}, power={"site_cap": {}})
    return single(bench, 2_560, SITE_ID, scenario=changes)


def tenants(bench: Bench, count: int) -> Timer:
    """A nominal replay under `drf`, in which each tenant submits two jobs at the start."""
    rng = np.random.default_rng(0)
    sizes, durations_s = rng.choice([1, 2, 4, 8], 2 * count), rng.integers(60, 3600, 2 * count)
    jobs = zip(itertools.count(), sizes, durations_s)
    lines = [f"{job},0,{gpus},{duration_s},user{job % count}\n" for job, gpus, duration_s in jobs]

    def timer(clock: Clock) -> float:
        with tempfile.TemporaryDirectory() as folder:
            trace = Path(folder, "jobs.csv")
            trace.write_text("".join(["job_id,submit_s,gpus,duration_s,tenant\n", *lines]))
            return timer_of(lambda: tf_gym.replay(["drf"], trace=trace, nominal=True))(clock)

    return timer


def copying(bench: Bench, how: str, **keywords: Any) -> Timer:
    """A `fork` or a `deepcopy`, ten times at each of a few moments of some episodes."""
    env = gym.make(ID, **keywords).unwrapped
    seeds, idle = itertools.count(), env.noop_action()
    work = (lambda: env.fork(next(seeds))) if how == "fork" else (lambda: copy.deepcopy(env))

    def timer(clock: Clock) -> float:
        times_s = []
        for episode in range(bench.size(8, 1)):
            env.reset(options={"episode": episode})
            for _ in range(bench.size(3, 1)):
                for _ in range(bench.size(50, 1)):
                    env.step(idle)
                times_s.append(timer_of(work, bench.size(10, 1))(clock))
        return float(np.mean(times_s))

    return timer


def seconds_of(tiny: bool, cpu: bool, cases: list[tuple[str, dict[str, Any]]]) -> list[float]:
    """Runs timers of this module, each given by its name and its keywords."""
    bench = Bench(tiny, cpu)
    return bench.seconds(*(globals()[name](bench, **keywords) for name, keywords in cases))
