"""What unmodified Stable-Baselines3 reaches. Finished runs are reused."""

import re
import subprocess
import sys
import time
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import tf_gym
from benchmarks.page import table
from benchmarks.results.playing import PLACEMENTS, Session, against, edp, interval, philly_trace
from tf_gym.evaluation.parallel import run_tasks
from tf_gym.support.files import atomic_path, write_text

_AGENTS = Path(__file__).parents[2] / "agents"
# As in the Makefile.
_SHORT = ("--steps", "1200000")
# As in the README.
_KEYWORDS = {"observations": "rows", "actions": "discrete", "reward": "additive", "hold": 4}
_SETTINGS = {
    "gamma": 0,
    "n_steps": 12,
    "batch_size": 512,
    "n_epochs": 1,
    "learning_rate": 2e-3,
    "ent_coef": 0.01,
}
_ACTIONS = 200_000


class Script(NamedTuple):
    """A run of a script in agents/."""

    folder: Path
    name: str
    options: tuple[str, ...]


class Variant(NamedTuple):
    """The README's recipe with something changed. A `stock` one has none of it."""

    keywords: dict[str, Any]
    paired: bool = True
    stock: bool = False


_VARIANTS = {
    "The whole recipe": Variant({}),
    '`observations="flat"`, and so `MlpPolicy`': Variant({"observations": "flat"}),
    '`actions="nodes"`': Variant({"actions": "nodes"}),
    '`reward="ratio"`': Variant({"reward": "ratio"}),
    "`hold=1`": Variant({"hold": 1}),
    "No `PairedEpisodes`": Variant({}, paired=False),
    "Stock: `MlpPolicy`, no keywords, SB3's defaults": Variant({}, stock=True),
}


def run_script(script: Script) -> str:
    """Runs it, unless that was done. Returns what it printed."""
    log = script.folder.with_suffix(".log")
    if not log.exists():
        command = [
            sys.executable,
            _AGENTS / script.name,
            "--out",
            script.folder,
            "--episodes",
            "16",
        ]
        write_text(log, subprocess.check_output([*command, *script.options], text=True))
    return log.read_text(encoding="utf-8")


def scripts(session: Session) -> str:
    """The script in agents/ on three seeds, and shorter runs of it."""
    options = {f"Seed {seed}": (f"sb3-ppo-{seed}", "--seed", str(seed)) for seed in range(3)}
    options |= {
        "Seed 0, on the averaged engine": ("sb3-averaged", "--engine", "averaged"),
        "`make train`": ("sb3-short", *_SHORT),
        "The same with A2C": ("sb3-a2c", "--algo", "a2c", *_SHORT),
    }
    jobs = {
        label: Script(session.runs / folder, "train_sb3_ppo.py", tuple(rest))
        for label, (folder, *rest) in options.items()
    }
    minutes = map(_minutes, run_tasks(run_script, list(jobs.values()), session.workers))
    tables = session.play(
        "default", {"tuned": "tuned"} | {n: j.folder for n, j in jobs.items()}, 256
    )
    for placement in PLACEMENTS:
        seeds = [tables[placement, f"Seed {seed}"] for seed in range(3)]
        tables[placement, "All three"] = np.concatenate(seeds)
    labels = [*zip(jobs, minutes, strict=True)]
    labels.insert(3, ("All three", ""))
    rows = [
        (
            *(label, spent, *(f"{edp(tables, p, label):.3f}" for p in PLACEMENTS)),
            *(against(tables, p, label, "tuned") for p in PLACEMENTS),
        )
        for label, spent in labels
    ]
    header = (
        "Run",
        "CPU minutes",
        "EDP, tiresias",
        "EDP, hived",
        "EDP against `tuned`, tiresias",
        "EDP against `tuned`, hived",
    )
    return table(header, rows)


def philly(session: Session) -> str:
    """The shorter run on the Philly trace, scored on the trace's later jobs."""
    options = ("--trace", str(philly_trace()), *_SHORT)
    script = Script(session.runs / "sb3-philly", "train_sb3_ppo.py", options)
    minutes = _minutes(run_script(script))
    rows = {"all-rack": "all-rack", "new": script.folder}
    played = session.play(tf_gym.load_scenario(trace=philly_trace()), rows, 64)
    first, second = (against(played, p, "new", "all-rack") for p in PLACEMENTS)
    return (
        f"On the Philly trace, the run of 1,200,000 steps takes {minutes} CPU minutes. Over 64 "
        f"episodes of the trace's last fifth, which it never met, its EDP against `all-rack` is "
        f"{first} under Tiresias and {second} under HiveD."
    )


def _minutes(printed: str) -> str:
    return re.findall(r"([\d.]+) CPU minutes", printed)[0]


def train_variant(task: tuple[Path, Variant]) -> str:
    """Saves a model, unless that was done. Returns its CPU minutes."""
    import torch
    from stable_baselines3 import PPO

    from tf_gym.sb3 import ClusterPolicy, PairedEpisodes

    path, variant = task
    log = path.with_suffix(".log")
    if not log.exists():
        torch.set_num_threads(1)
        if variant.stock:
            model = PPO("MlpPolicy", tf_gym.make_sb3_vec_env(8, num_threads=1), seed=0)
        else:
            keywords = _KEYWORDS | variant.keywords
            venv = tf_gym.make_sb3_vec_env(128, num_threads=1, **keywords)
            policy = ClusterPolicy if keywords["observations"] == "rows" else "MlpPolicy"
            model = PPO(
                policy, PairedEpisodes(venv) if variant.paired else venv, seed=0, **_SETTINGS
            )
        start_s = time.process_time()
        model.learn(_ACTIONS)
        with atomic_path(path) as scratch:
            model.save(scratch)
        write_text(log, f"{(time.process_time() - start_s) / 60:.1f}")
    return log.read_text(encoding="utf-8")


def keywords(session: Session) -> str:
    """What each part of the README's recipe adds."""
    from stable_baselines3 import PPO

    from tf_gym.sb3 import as_controller

    tasks = [
        (session.runs / f"recipe-{i}.zip", variant) for i, variant in enumerate(_VARIANTS.values())
    ]
    minutes = run_tasks(train_variant, tasks, session.workers)
    models = {
        name: as_controller(PPO.load(path))
        for name, (path, _) in zip(_VARIANTS, tasks, strict=True)
    }
    tables = session.play("default", {"all-rack": "all-rack"} | models, 128, PLACEMENTS[:1])
    rows = [
        (
            name,
            spent,
            f"{edp(tables, 'tiresias', name):.3f}",
            against(tables, "tiresias", name, "all-rack"),
        )
        for name, spent in zip(_VARIANTS, minutes, strict=True)
    ]
    return table(("Run", "CPU minutes", "EDP", "EDP against `all-rack`"), rows)


def lagrangian(session: Session) -> str:
    """The script with its multiplier, and without."""
    jobs = {
        "Without": Script(
            session.runs / "lagrangian-off", "train_lagrangian.py", ("--multiplier-rate", "0")
        ),
        "With": Script(session.runs / "lagrangian-on", "train_lagrangian.py", ()),
    }
    run_tasks(run_script, list(jobs.values()), session.workers)
    tables = session.play(
        "default", {n: job.folder for n, job in jobs.items()}, 256, PLACEMENTS[:1]
    )
    rows = []
    for name in jobs:
        played = tables["tiresias", name]
        worst = played["worst_job_slowdown"]
        figures = f"{np.percentile(worst, 95):.3f}", f"{np.mean(worst > 1.15):.0%}"
        rows.append((name, interval(played, tables["tiresias", "static"]), *figures))
    return table(("Multiplier", "EDP", "Worst job's slowdown", "Episodes over budget"), rows)
