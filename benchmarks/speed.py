"""Every figure of docs/performance.md, from one run of about two minutes on a quiet machine.

python -m benchmarks.speed [--write] [--only steps scale ...]

Pools' histories are built beforehand. Against SimGrid, both simulators play the multi-node jobs of
eight episodes with no twin, telemetry or control, and are timed in CPU seconds. PPO's share is the
time inside the `VecEnv`'s `step` and `reset`, over five rollouts, with torch on one thread.
Start-up and memory are of whole new processes.
"""

import argparse
import os
import platform
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from statistics import median
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from stable_baselines3 import PPO

import tf_gym
from benchmarks import page
from benchmarks.simgrid import reference
from benchmarks.simgrid import speed as simgrid
from tf_gym.envs.remote import RemoteFront
from tf_gym.envs.simulation import episodes_of
from tf_gym.scheduling.pools import episode_pool

ID = "Thunderfield-v0"
ROUNDS = 5
# For each size in GPUs: pods, and the episodes and the steps of each that one round plays.
SIZES = {256: (2, 32, 64), 2_560: (20, 4, 32), 16_384: (128, 1, 8)}
FIRST_STEP = f"""
import gymnasium, psutil, tf_gym, sys
env = gymnasium.make("{ID}", scenario={{"cluster": {{"pods": int(sys.argv[1])}}}})
env.reset(seed=0)
env.step(env.action_space.sample())
print(psutil.Process().memory_info().rss, env.unwrapped._simulation.rows.nbytes)
"""

# The figure and the result.
Row = tuple[str, str]


def timed(work: Callable[..., object], *args: Any, **kwargs: Any) -> float:
    """How many seconds a call takes."""
    began_s = time.perf_counter()
    work(*args, **kwargs)
    return time.perf_counter() - began_s


def random_actions(env: Any, steps: int) -> list[np.ndarray]:
    """New logits and power targets for every node at every step."""
    shape = (steps, *env.action_space.shape)
    return list(np.random.default_rng(0).uniform(-1, 1, shape).astype(np.float32))


def step_s(env: gym.Env, actions: list[Any]) -> float:
    """The mean time of a step, with the resets that these actions lead to."""
    began_s = time.perf_counter()
    for action in actions:
        _, _, terminated, truncated, _ = env.step(action)
        if terminated or truncated:
            env.reset()
    return (time.perf_counter() - began_s) / len(actions)


def cartpole_step_s() -> float:
    """The baseline, measured afresh beside each figure that needs it."""
    env = gym.make("CartPole-v1")
    env.reset(seed=0)
    return step_s(env, np.random.default_rng(0).integers(2, size=10_000).tolist())


def on_both(measure: Callable[[str], Iterator[Row]]) -> Callable[[], Iterator[tuple[str, ...]]]:
    """A part whose rows have a result for each engine."""
    return lambda: ((*a, b[1]) for a, b in zip(measure("exact"), measure("averaged"), strict=True))


def steps(engine: str) -> Iterator[Row]:
    """One environment, a batch and a reset, on `default`."""
    env, batch = gym.make(ID, engine=engine), gym.make_vec(ID, 64, num_threads=2, engine=engine)
    pool = episode_pool(env.unwrapped.scenario, "tiresias", "train")
    for history in range(pool.histories):
        pool.window(history)
    env.reset(seed=0)
    batch.reset(seed=0)
    actions, batch_actions = 32 * random_actions(env, 256), random_actions(batch, 256)

    def batch_episode() -> None:
        for action in batch_actions:
            batch.step(action)
        batch.reset()

    rounds = [
        (
            step_s(env, actions),
            cartpole_step_s(),
            timed(batch_episode) / (64 * 256),
            sum(timed(env.reset) for _ in range(64)) / 64,
        )
        for _ in range(ROUNDS)
    ]
    ours_s, cartpole_s, batch_s, reset_s = np.transpose(rounds)
    for name, times_s in (("One environment", ours_s), ("64 environments on 2 threads", batch_s)):
        ratio = median(cartpole_s / times_s)
        yield name, f"{1 / median(times_s):,.0f} steps/s, {ratio:.2f} × CartPole"
    yield "Warm `reset`", f"{median(reset_s / ours_s):.0f} steps"


def keywords(engine: str) -> Iterator[Row]:
    """One environment with the keywords that learners use, against one without."""
    cases = {
        "rows and discrete actions": {"observations": "rows", "actions": "discrete"},
        "the graph": {"observations": "graph"},
    }
    for name, values in cases.items():
        envs = gym.make(ID, engine=engine, **values), gym.make(ID, engine=engine)
        ratios = []
        for episode in range(32):
            times_s = []
            for env in envs:
                env.reset(options={"episode": episode})
                env.action_space.seed(episode)
                times_s.append(step_s(env, [env.action_space.sample() for _ in range(255)]))
            ratios.append(times_s[0] / times_s[1])
        yield f"A step with {name}", f"{median(ratios):.1f} flat steps"


def shares(engine: str) -> Iterator[Row]:
    """What a step spends in Python, and on turning Telemetry into the observation."""
    env = gym.make(ID, engine=engine)
    batch, actions = episodes_of(env), random_actions(env, 255)
    obs, info = np.empty(env.observation_space.shape, np.float32), np.zeros(16)
    remote = RemoteFront(env.unwrapped.scenario, env.unwrapped.scenario.cluster.gpus)
    taken = np.zeros(1, np.uint8)

    def play() -> None:
        for action in actions:
            batch.play(batch.rows, action, obs, info, taken, 0, 1)

    def observe() -> None:
        for _ in actions:
            remote.features(telemetry)

    rounds = []
    for episode in range(32):
        env.reset(options={"episode": episode})
        whole_s = step_s(env, actions) * len(actions)
        env.reset(options={"episode": episode})
        compiled_s, telemetry = timed(play), batch.telemetry(0)
        rounds.append((1 - compiled_s / whole_s, timed(observe) / whole_s))
    for name, share in zip(("Python's", "The observation's"), np.median(rounds, 0), strict=True):
        yield f"{name} share of a step", f"{share:.0%}"


def against_simgrid() -> Iterator[Row]:
    """Simulated seconds a second, against SimGrid's two ways of playing the same jobs."""
    if reference.interpreter() is None:
        yield "Against SimGrid", f"not measured: {reference.MISSING}"
        return
    ours, lumped = np.transpose([simgrid.rates() for _ in range(3)])
    yield "Simulated seconds a second, one cluster", f"{median(ours):,.0f}"
    for how, ratio in (
        ("playing every ring step", median(ours) / simgrid.stepwise_rate()),
        ("with one flow a ring edge and no buckets", median(ours / lumped)),
    ):
        yield f"Against SimGrid {how}", f"{ratio:,.0f} ×"


def scale(engine: str) -> Iterator[Row]:
    """Step time on larger clusters, under each placement."""
    for placement in ("tiresias", "hived"):
        times_s = np.transpose(
            [[_sized_step_s(gpus, placement, engine, turn) for gpus in SIZES] for turn in range(3)]
        )
        for gpus, large_s in zip(list(SIZES)[1:], times_s[1:], strict=True):
            ratio = median(large_s / times_s[0])
            result = f"{median(large_s) * 1e3:.3g} ms, {ratio:,.0f} × that at 256"
            yield f"A step at {gpus:,} GPUs, `{placement}`", result


def _sized(gpus: int, placement: str = "tiresias", engine: str = "exact") -> gym.Env:
    scenario = {"cluster": {"pods": SIZES[gpus][0]}}
    return gym.make(ID, scenario=scenario, placement=placement, engine=engine)


def _sized_step_s(gpus: int, placement: str, engine: str, turn: int) -> float:
    _, episodes, count = SIZES[gpus]
    env = _sized(gpus, placement, engine)
    actions, total_s = random_actions(env, count), 0.0
    for episode in range(turn * episodes, (turn + 1) * episodes):
        env.reset(options={"episode": episode})
        # Gymnasium checks the first step, slowly.
        env.step(actions[-1])
        total_s += step_s(env, actions)
    return total_s / episodes


def training() -> Iterator[Row]:
    """The share of PPO's time that goes to stepping and resetting environments."""
    keywords = {"observations": "rows", "reward": "additive", "hold": 4}
    venv = tf_gym.make_sb3_vec_env(128, seed=0, **keywords)
    ours = PPO(tf_gym.sb3.ClusterPolicy, venv, n_steps=12, batch_size=512, n_epochs=1, device="cpu")
    # The share does not depend on the rollout's length, and the stock 2,048 would take minutes.
    stock = PPO("MlpPolicy", tf_gym.make_sb3_vec_env(64, seed=0), n_steps=32, device="cpu")
    for name, model, learn in (
        ("stock PPO, 64 environments", stock, lambda: stock.learn(1)),
        ("PPO with `ClusterPolicy`", ours, lambda: ours.learn(1, reset_num_timesteps=False)),
    ):
        spent_s = _meter(model.env)
        shares = []
        for _ in range(5):
            spent_s.clear()
            total_s = timed(learn)
            shares.append(sum(spent_s) / total_s)
        yield f"Environment's share of {name}", f"{median(shares):.0%}"


def _meter(env: Any) -> list[float]:
    """A list that from now on gets the time of each of a `VecEnv`'s steps and resets."""
    spent_s: list[float] = []

    def metered(method: Callable[..., Any]) -> Callable[..., Any]:
        def call(*args: Any) -> Any:
            began_s = time.perf_counter()
            result = method(*args)
            spent_s.append(time.perf_counter() - began_s)
            return result

        return call

    env.step, env.reset = metered(env.step), metered(env.reset)
    return spent_s


def decisions() -> Iterator[Row]:
    """The time of DL-AMCC's `predict` on one observation."""
    for gpus, calls in ((256, 500), (16_384, 20)):
        env = _sized(gpus)
        controller, (obs, _) = tf_gym.load_controller("dl-amcc", env), env.reset(seed=0)
        rounds = [
            (sum(timed(controller.predict, obs) for _ in range(calls)) / calls, cartpole_step_s())
            for _ in range(ROUNDS)
        ]
        ours_s, cartpole_s = np.transpose(rounds)
        ratio = median(ours_s / cartpole_s)
        result = f"{median(ours_s) * 1e6:,.0f} µs, {ratio:,.0f} CartPole steps"
        yield f"A DL-AMCC decision for {gpus:,} GPUs", result


def processes() -> Iterator[Row]:
    """Start-up time and memory, each in a new process."""
    with tempfile.TemporaryDirectory() as cache:

        def first_step(gpus: int) -> list[int]:
            command = [sys.executable, "-c", FIRST_STEP, str(SIZES[gpus][0])]
            environment = os.environ | {"NUMBA_CACHE_DIR": cache}
            return list(map(int, subprocess.check_output(command, env=environment).split()))

        cold_s = timed(first_step, 256)
        warm_s = median(timed(first_step, 256) for _ in range(3))
        resident, state = np.transpose([first_step(gpus) for gpus in SIZES]) / 1e6
    yield "From import to first step: cold, warm", f"{cold_s:.1f} s, {warm_s:.1f} s"
    sizes = ", ".join(f"{gpus:,}" for gpus in SIZES)
    yield f"An environment's state at {sizes} GPUs", ", ".join(f"{mb:.1f}" for mb in state) + " MB"
    yield "The whole process at those sizes", ", ".join(f"{mb:.0f}" for mb in resident) + " MB"


PARTS = {
    "steps": on_both(steps),
    "keywords": on_both(keywords),
    "shares": on_both(shares),
    "scale": on_both(scale),
    "simgrid": against_simgrid,
    "training": training,
    "decisions": decisions,
    "processes": processes,
}


def machine() -> str:
    """What the figures were measured on."""
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    models = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return (
        f"Measured on {os.cpu_count()} CPUs ({next(models, platform.machine())}), with Python "
        f"{platform.python_version()} and Gymnasium {gym.__version__}."
    )


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.speed", description=__doc__)
    choice = parser.add_mutually_exclusive_group()
    choice.add_argument("--write", action="store_true", help="update docs/performance.md")
    choice.add_argument("--only", nargs="+", choices=PARTS, default=PARTS, help="parts to run")
    args = parser.parse_args()
    torch.set_num_threads(1)
    rows: list[tuple[str, ...]] = []
    for part in args.only:
        print(f"Measuring {part}", file=sys.stderr)
        rows += [(*row, "")[:3] for row in PARTS[part]()]
    text = f"{page.table(('Figure', 'Exact engine', 'Averaged'), rows)}\n\n{machine()}"
    print(text)
    if args.write:
        page.fill(page.DOCS / "performance.md", {"speed": text})


if __name__ == "__main__":
    main()
