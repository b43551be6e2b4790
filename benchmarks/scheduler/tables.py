"""The tables of docs/scheduler-results.md that score policies."""

import functools
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import gymnasium as gym
import numpy as np
from stable_baselines3 import PPO

import tf_gym
from benchmarks import page
from benchmarks.data import data_folder
from benchmarks.scheduler.speed import TEN_TIMES
from tf_gym.sb3 import save_run
from tf_gym.scheduler_env.actions import LEVERS
from tf_gym.scheduler_env.entry import ENTRY

PRESETS = ENTRY.leaderboard.presets
SEEDS = {"`ppo`": "ppo", "`ppo-seed-0`": "ppo-seed-0", "`ppo-seed-2`": "ppo-seed-2"}
SCRIPT = Path(__file__).parents[2] / "agents" / "train_scheduler.py"
_COLUMNS = {"energy_ratio": "Energy", "jct_ratio": "Mean time"}
_COLUMNS |= {"weighted_jct_ratio": "Time by GPUs", "p95_jct_ratio": "95th percentile"}


@dataclass
class Scoring:
    """How much to play. `share` scales every count of episodes and steps, for a quick run."""

    runs: Path
    split: str = "test"
    share: float = 1.0
    days: float = 3.0

    def count(self, whole):
        return max(1, round(whole * self.share))

    def scenario(self, preset, changes=None, trace=None):
        scenario = tf_gym.load_scenario(preset, changes, trace)
        return tf_gym.load_scenario(scenario, {"workload": {"days": self.days}})

    def compare(self, rows, scenario, episodes=128):
        # The reward changes no score, and the accrued one is cheaper.
        keywords = {label: {"reward": "accrued"} for label in rows}
        options = {"episodes": self.count(episodes), "split": self.split, "keywords": keywords}
        table = tf_gym.compare(rows, env=ENTRY.id, scenario=scenario, **options)
        return table.set_index("controller").loc[list(rows)]


def named(*names):
    return {f"`{name}`": name for name in names}


def edp(row):
    return f"{row.edp_ratio:.3f} ({row.edp_ci95[0]:.3f} to {row.edp_ci95[1]:.3f})"


def whole(table):
    rows = [
        [label, edp(row), *(f"{row[name]:.3f}" for name in _COLUMNS)]
        for label, row in table.iterrows()
    ]
    return page.table(["Row", "EDP (95% interval)", *_COLUMNS.values()], rows)


def presets(scoring):
    rows = named("fifo", "tiresias", "whole-nodes", "compacting", "rule") | SEEDS
    tables = (whole(scoring.compare(rows, scoring.scenario(preset))) for preset in PRESETS)
    return "\n\n".join(
        f"### {name}\n\n{table}" for name, table in zip(PRESETS, tables, strict=True)
    )


def philly(scoring):
    scenario = scoring.scenario("queue", trace=data_folder() / "traces" / "philly.csv")
    return whole(scoring.compare(named("compacting", "rule") | SEEDS, scenario))


def larger(scoring):
    scenario = scoring.scenario("queue", TEN_TIMES)
    return whole(scoring.compare(named("compacting", "rule") | SEEDS, scenario))


class Only:
    """`rule` with its first few levers, and the others at 0."""

    def __init__(self, levers, env):
        self.rule, self.kept = tf_gym.load_controller("rule", env), np.arange(4) < levers

    def predict(self, obs, **options):
        return self.rule.predict(obs)[0] * self.kept, None


def levers(scoring):
    rows = {"The dispatcher alone, with every setting 0": functools.partial(Only, 0)}
    rows |= {f"And {name}": functools.partial(Only, n) for n, name in enumerate(LEVERS, 1)}
    scores = [scoring.compare(rows, scoring.scenario(preset)).edp_ratio for preset in PRESETS]
    cells = [[label, *(f"{one[label]:.3f}" for one in scores)] for label in rows]
    return page.table(["`rule`'s levers in use", *named(*PRESETS)], cells)


def search(scoring):
    rows = named("rule", "ppo", "search")
    return whole(scoring.compare(rows, scoring.scenario("queue"), episodes=8))


def learning(scoring):
    """Trains each recipe that `scoring.runs` does not yet hold, and scores them all."""
    recipes = {
        "SB3's defaults on one environment": ("defaults", 100_000, None),
        "`make schedule`": ("schedule", 300_000, ""),
        "The same on `accrued`, γ = 0": ("accrued-0", 300_000, "--reward accrued --gamma 0"),
        "The same on `accrued`, γ = 0.999": (
            "accrued-1",
            300_000,
            "--reward accrued --gamma 0.999",
        ),
    }
    for name, steps, options in recipes.values():
        if not (scoring.runs / name / "cpu-minutes.txt").exists():
            _train(scoring, scoring.runs / name, scoring.count(steps), options)
    folders = {label: scoring.runs / recipe[0] for label, recipe in recipes.items()}
    table = scoring.compare(folders, scoring.scenario("queue"))
    rows = [
        [
            label,
            f"{steps:,}",
            (folders[label] / "cpu-minutes.txt").read_text(),
            edp(table.loc[label]),
        ]
        for label, (_, steps, _) in recipes.items()
    ]
    return page.table(["PPO with `MlpPolicy`", "Steps", "CPU minutes", "EDP (95% interval)"], rows)


def _train(scoring, folder, steps, options):
    began_s = sum(os.times()[:4])
    if options is None:
        save_run(PPO("MlpPolicy", gym.make(ENTRY.id), seed=0).learn(steps), folder)
    else:
        sizes = ["--steps", str(steps), "--episodes", str(scoring.count(16))]
        command = [sys.executable, SCRIPT, "--out", folder, *sizes, *options.split()]
        subprocess.run(command, check=True)
    (folder / "cpu-minutes.txt").write_text(f"{(sum(os.times()[:4]) - began_s) / 60:.1f}")


def engines(scoring):
    """Replays short episodes on both engines, since the exact one would take hours over days."""
    short = {"workload": {"days": min(scoring.days, 0.125), "max_duration_s": 3600}}
    scenario, rows, cells = tf_gym.load_scenario("queue", short), ["hived", "rule", "ppo"], []
    for engine in "averaged", "exact":
        options = {"scenario": scenario, "engine": engine, "guesses": False}
        tables = [
            tf_gym.replay(rows, ["static"], seed=seed, **options)
            for seed in range(scoring.count(16))
        ]
        scores = sum(t.job_energy_j for t in tables) * sum(t.mean_jct_s * t.jobs for t in tables)
        cells.append([f"`{engine}`", *(f"{score / scores[0]:.3f}" for score in scores[1:])])
    return page.table(["Engine", "`rule`", "`ppo`"], cells)
