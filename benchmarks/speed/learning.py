"""Training a policy and scoring one, as the README does both.

This module also runs beside the last release, so it uses only public names.
"""

import os
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import tf_gym
from benchmarks.speed.bench import ROOT, Bench, Row, call_in, make_command

# A user's libraries take every core, whatever this shell has told them.
_EVERY_CORE = dict.fromkeys(
    ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), str(os.cpu_count())
)
_TINY = tf_gym.load_scenario("small", {"control": {"episode_steps": 8}})
_POLICIES = {"ppo": "`ppo`", "dl-amcc": "`dl-amcc`", "model": "the README's SB3 model"}


def _variables(bench: Bench) -> dict[str, str]:
    # Threads that wait by spinning would count as CPU time.
    return dict.fromkeys(_EVERY_CORE, "1") if bench.cpu else _EVERY_CORE


def _clock(cpu: bool) -> float:
    return time.process_time() + sum(os.times()[2:4]) if cpu else time.perf_counter()


def _make_train(bench: Bench, checkout: Path, args: str) -> float:
    began_s, command = _clock(bench.cpu), make_command(checkout, "train", args)
    made = subprocess.run(
        command, capture_output=True, text=True, env=os.environ | _variables(bench)
    )
    if made.returncode:
        raise RuntimeError(f"make train failed in {checkout}: {made.stderr}")
    return _clock(bench.cpu) - began_s


def training(bench: Bench) -> Iterator[Row]:
    """`make train` from start to end in both checkouts, and how well each has learned."""
    if not bench.older:
        return
    with tempfile.TemporaryDirectory() as scratch:
        short = Path(scratch, "short.toml")
        short.write_text("[control]\nepisode_steps = 8\n")
        times_s, runs = {}, {}
        for number, checkout in enumerate({ROOT, bench.older}):
            # The first run compiles. Each has a folder of its own, so that none finds baselines.
            first = f"--scenario {short} --steps 1 --episodes 1"
            for turn, args in enumerate(bench.size((first, ""), (first,))):
                runs[checkout] = Path(scratch, f"{number}-{turn}", "run")
                times_s[checkout] = _make_train(bench, checkout, f"--out {runs[checkout]} {args}")
        yield Row("`make train`", times_s[ROOT], "The last release", times_s[bench.older], 0.5)
        options = bench.size({"episodes": 128}, {"episodes": 10, "scenario": _TINY})
        table = tf_gym.compare(
            {"ours": runs[ROOT], "theirs": runs[bench.older]}, split="val", **options
        )
    for placement, rows in table.groupby("placement", sort=False):
        ours, theirs = 100 * rows.edp_ratio
        title = f"Its policy's EDP over no control's on `val`, `{placement}`"
        yield Row(title, ours, "The last release", theirs, 1, "%")


def _model(envs: int, **given: object) -> object:
    """The README's, untrained."""
    from stable_baselines3 import PPO

    from tf_gym.sb3 import ClusterPolicy, PairedEpisodes

    keywords = {"observations": "rows", "actions": "discrete", "reward": "additive", "hold": 4}
    venv = PairedEpisodes(tf_gym.make_sb3_vec_env(envs, **keywords | given))
    settings = {"gamma": 0, "n_steps": 12, "n_epochs": 1, "learning_rate": 2e-3, "ent_coef": 0.01}
    return PPO(ClusterPolicy, venv, batch_size=4 * envs, seed=0, **settings)


def compare_s(policy: str, tiny: bool, cpu: bool) -> float:
    """The seconds of a first `compare` with one row, once its kernels are loaded."""
    scenario = _TINY if tiny else "default"
    rows = {
        "mine": tf_gym.sb3.as_controller(_model(4, scenario=scenario))
        if policy == "model"
        else policy
    }
    tf_gym.compare(rows, scenario=_TINY, episodes=10, split="train")
    began_s = _clock(cpu)
    tf_gym.compare(rows, scenario=scenario, episodes=10 if tiny else 64, on_progress=lambda _: None)
    return _clock(cpu) - began_s


def scoring(bench: Bench) -> Iterator[Row]:
    """`compare` with a learned policy, in a new process of each checkout."""
    for policy, name in _POLICIES.items() if bench.older else ():
        request = compare_s, policy, bench.tiny, bench.cpu
        ours_s, theirs_s = (
            compare_s(*request[1:]) if bench.tiny else call_in(one, *request, **_variables(bench))
            for one in (ROOT, bench.older)
        )
        yield Row(f"`compare` with {name}", ours_s, "The last release", theirs_s, 0.5)


def recipe_s(trace: str | None, engine: str, tiny: bool, cpu: bool) -> float:
    """The seconds of a fifth of the README's training, with a fifth of its scores on the way."""
    from tf_gym.sb3 import EdpCallback

    def train(scenario: object, envs: int, actions: int, episodes: int) -> None:
        callback = EdpCallback(episodes, every=actions, scenario=scenario, baselines=[])
        _model(envs, scenario=scenario, engine=engine).learn(actions, callback)

    began_s = _clock(cpu)
    train(_TINY, 4, 1, 1)
    if not tiny:
        began_s = _clock(cpu)
        train(tf_gym.load_scenario(trace=trace), 128, 40_000, 32)
    return _clock(cpu) - began_s


def recipe(bench: Bench) -> Iterator[Row]:
    """The README's training on a real trace, against the same on generated jobs."""
    from benchmarks.speed.steps import philly_trace

    if not ((trace := philly_trace(bench)) or bench.tiny):
        return
    cases = (None, "exact"), (trace, "exact"), (trace, "averaged")
    default_s, exact_s, averaged_s = (
        recipe_s(*case, True, bench.cpu)
        if bench.tiny
        else call_in(ROOT, recipe_s, *case, False, bench.cpu, **_variables(bench))
        for case in cases
    )
    title = "A fifth of the README's training on the Philly trace"
    yield Row(title, exact_s, "On `default`", default_s, 2)
    yield Row(f"{title}, averaged", averaged_s, "On `default`, exact", default_s)
