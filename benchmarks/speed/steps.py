"""A step of the environments: through each interface, with each feature, and at each size."""

import functools
import math
import os
from collections.abc import Iterator
from pathlib import Path

import gymnasium as gym

import tf_gym
from benchmarks.speed.bench import Bench, Row, Timer, timer_of
from benchmarks.speed.timers import (
    ID,
    ROUND,
    SITE_ID,
    copying,
    random_actions,
    single,
    sized,
    stepping,
)

ENGINES = ("exact", "averaged")
BATCH = 64


def cartpole(bench: Bench) -> Timer:
    """A step of Gymnasium's simplest environment, with its resets."""
    env = gym.make("CartPole-v1")
    env.reset(seed=0)
    actions = list(map(int, random_actions(env.action_space, bench.size(10_000, 2))))

    def play() -> None:
        for action in actions:
            _, _, terminated, truncated, _ = env.step(action)
            if terminated or truncated:
                env.reset()

    return lambda clock: timer_of(play)(clock) / len(actions)


def batch(bench: Bench, gpus: int, engine: str, sb3: bool = False) -> Timer:
    """An environment's step in a batch on 2 threads."""
    envs, keywords = bench.size(BATCH, 2), {"scenario": sized(gpus), "engine": engine}
    steps = bench.size(ROUND[gpus][1] if gpus == 256 else 4, 2)
    if not sb3:
        env = gym.make_vec(ID, envs, num_threads=2, **keywords)
        actions = random_actions(env.action_space, steps)
        return stepping(lambda n: env.reset(seed=n), env.step, actions, 1, envs)
    venv = tf_gym.make_sb3_vec_env(envs, num_threads=2, **keywords)
    actions = random_actions(gym.vector.utils.batch_space(venv.action_space, envs), steps)
    return stepping(lambda n: (venv.seed(n), venv.reset()), venv.step, actions, 1, envs)


def racks(bench: Bench, gpus: int, engine: str) -> Timer:
    """A step of all of PettingZoo's agents."""
    env = tf_gym.parallel_env(scenario=sized(gpus), engine=engine)
    episodes, steps = bench.size(ROUND[gpus], (1, 2))
    actions = random_actions(gym.spaces.Dict(env.action_spaces), steps)
    return stepping(lambda n: env.reset(options={"episode": n}), env.step, actions, episodes)


INTERFACES = {
    "`gym.make`": lambda bench, gpus, engine: single(bench, gpus, engine=engine),
    f"`gym.make_vec`, {BATCH} environments on 2 threads": batch,
    "`make_sb3_vec_env`, likewise": functools.partial(batch, sb3=True),
    "`parallel_env`": racks,
}


def interfaces(bench: Bench) -> Iterator[Row]:
    """Each interface against CartPole, and at ten times the GPUs against itself."""
    for engine in ENGINES:
        timers = [make(bench, 256, engine) for make in INTERFACES.values()]
        cartpole_s, *small_s = bench.seconds(cartpole(bench), *timers, rounds=9)
        for (name, make), time_s in zip(INTERFACES.items(), small_s, strict=True):
            target = 1 if (make, engine) == (batch, "averaged") else math.inf
            yield Row(f"{name}, {engine}", time_s, "CartPole", cartpole_s, target)
        for (name, make), time_s in zip(INTERFACES.items(), small_s, strict=True):
            (large_s,) = bench.seconds(make(bench, bench.size(2_560, 256), engine), rounds=3)
            yield Row(f"{name}, {engine}, 2,560 GPUs", large_s, "256 GPUs", time_s)


def features(bench: Bench) -> Iterator[Row]:
    """One environment's step with each keyword, against a step without any."""
    cases = {
        "Rows and discrete actions": {"observations": "rows", "actions": "discrete"},
        "The graph": {"observations": "graph"},
        "An action held for 4 steps": {"hold": 4},
        "The site id": {"env_id": SITE_ID},
        "The site id on `capped`": {"env_id": SITE_ID, "scenario": "capped"},
    }
    for engine in ENGINES:
        timers = {name: single(bench, engine=engine, **given) for name, given in cases.items()}
        timers["A warm `reset`"] = _resets(bench, engine)
        flat_s, *times_s = bench.seconds(single(bench, engine=engine), *timers.values())
        for name, time_s in zip(timers, times_s, strict=True):
            target = 3 if name.startswith("Rows") and engine == "averaged" else math.inf
            yield Row(f"{name}, {engine}", time_s, "A plain step", flat_s, target)


def _resets(bench: Bench, engine: str) -> Timer:
    env, episodes = gym.make(ID, engine=engine), range(bench.size(16, 1))
    timer = timer_of(lambda: [env.reset(options={"episode": n}) for n in episodes])
    return lambda clock: timer(clock) / len(episodes)


def scale(bench: Bench) -> Iterator[Row]:
    """A step on a very large cluster, under each placement."""
    for engine in ENGINES:
        for placement in ("tiresias", "hived"):
            sizes, keywords = (256, bench.size(16_384, 256)), {"placement": placement}
            timers = (single(bench, gpus, engine=engine, **keywords) for gpus in sizes)
            small_s, large_s = bench.seconds(*timers, rounds=3)
            target = 120 if engine == "averaged" else math.inf
            yield Row(f"16,384 GPUs, `{placement}`, {engine}", large_s, "256 GPUs", small_s, target)


def philly_trace(bench: Bench) -> str | None:
    """The Philly trace's path, if it is at hand. A tiny run does not wait to read it."""
    trace = Path(os.getenv("TF_GYM_DATA", ""), "traces", "philly.csv")
    return str(trace) if trace.is_file() and not bench.tiny else None


def forks(bench: Bench) -> Iterator[Row]:
    """`fork` against `deepcopy`, on generated jobs and on a real trace."""
    sources = [("`default`", None, 4)]
    sources += [("the Philly trace", trace, 20)] if (trace := philly_trace(bench)) else []
    for name, trace, target in sources:
        for placement in ("tiresias", "compacting"):
            keywords = {"trace": trace, "placement": placement}
            timers = (copying(bench, how, **keywords) for how in ("fork", "deepcopy"))
            fork_s, copy_s = bench.seconds(*timers, rounds=3)
            yield Row(f"`fork` on {name}, `{placement}`", fork_s, "`deepcopy`", copy_s, target)


def decisions(bench: Bench) -> Iterator[Row]:
    """The time of a shipped network's `predict` on one observation."""
    for gpus, calls in bench.size({256: 500, 16_384: 20}, {256: 1}).items():
        env = gym.make(ID, scenario=sized(gpus), engine="averaged")
        obs, _ = env.reset(seed=0)
        for name in ("dl-amcc", "ppo"):
            decide = functools.partial(tf_gym.load_controller(name, env).predict, obs)
            decide()
            time_s, cartpole_s = bench.seconds(timer_of(decide, calls), cartpole(bench))
            yield Row(f"A decision of `{name}` for {gpus:,} GPUs", time_s, "CartPole", cartpole_s)
