"""The leaderboard of ThunderfieldSite-v0, and what its learners owe to what. Runs are reused."""

import numpy as np

from benchmarks.page import table
from benchmarks.results import learning, ordinary_rl
from benchmarks.results.playing import Session, interval
from tf_gym.evaluation import leaderboard as board
from tf_gym.evaluation.parallel import run_tasks
from tf_gym.tasks.site.entry import ENTRY

ID = ENTRY.id
SEEDS = range(3)


def _ppo(session: Session, name: str, seeds: range, *options: str) -> list[ordinary_rl.Script]:
    jobs = [
        ordinary_rl.Script(
            session.runs / f"site-{name}-{seed}",
            "train_lagrangian.py",
            ("--env", ID, "--seed", str(seed), *options),
        )
        for seed in seeds
    ]
    run_tasks(ordinary_rl.run_script, jobs, session.workers)
    return jobs


def _learners(session: Session) -> dict[str, list]:
    jobs = [
        learning.Job(session.runs / f"site-dl-amcc-{s}", "dl-amcc", {}, s, env=ID) for s in SEEDS
    ]
    run_tasks(learning.train, jobs, session.workers)
    runs = {"sb3-ppo": _ppo(session, "sb3-ppo", SEEDS), "dl-amcc": jobs}
    return {name: [job.folder for job in found] for name, found in runs.items()}


def leaderboard(session: Session) -> str:
    """Every controller on the three tasks. A learner's row pools three training seeds."""
    fixed = {name: name for name in ("all-rack", "rule", "tuned")}
    controllers = fixed | _learners(session) | {"oracle": "oracle"}
    rows = board.score(ENTRY, controllers, lambda _: None, workers=session.workers)
    header, lines = board.cells(ENTRY, rows)
    return table(header, [(rank, f"`{name}`", *figures) for rank, name, *figures in lines])


def learning_parts(session: Session) -> str:
    """On `contended`: the learners against the baselines, and PPO with one thing taken away."""
    learners = _learners(session)
    blind = _ppo(session, "no-lag", SEEDS[:1], "--no-lag")
    myopic = _ppo(session, "myopic", SEEDS[:1], "--gamma", "0")
    rows = {"rule": "rule", "tuned": "tuned"} | learners
    rows["sb3-ppo, γ = 0"] = [job.folder for job in myopic]
    played = session.play(ENTRY.load_scenario(), rows, 256, ENTRY.placements, env=ID)
    unknown = ENTRY.load_scenario({"control": {"lag_known": False}})
    without = {
        "sb3-ppo, trained without lag": blind[0].folder,
        "dl-amcc, run without lag": learners["dl-amcc"][0],
    }
    played |= session.play(unknown, without, 256, ENTRY.placements, env=ID)
    tables = {label: episodes for (_, label), episodes in played.items()}
    lines = [
        (
            label,
            len(episodes),
            *(
                "1" if to == label else interval(episodes, tables[to])
                for to in ("tuned", "sb3-ppo")
            ),
            f"{np.percentile(episodes['worst_job_slowdown'], 95):.3f}",
        )
        for label, episodes in tables.items()
        if label != "static"
    ]
    return table(
        ("Controller", "Seeds", "EDP against `tuned`", "Against `sb3-ppo`", "Worst job"), lines
    )
