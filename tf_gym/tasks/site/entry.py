"""What `ThunderfieldSite-v0` tells the shared commands."""

from collections.abc import Mapping
from dataclasses import replace

from tf_gym.ids.entry import TRAINED, Leaderboard, Row
from tf_gym.tasks import site
from tf_gym.tasks.keywords import Keywords
from tf_gym.tasks.v0.entry import ENTRY as V0
from tf_gym.tasks.v0.rows import row_inputs

_MOST_OVER_BUDGET = 0.05
# Halved, the two presets of 64 nodes share PPO's batch with `contended`.
_HALF = {"cluster": {"racks_per_pod": 4, "pod_uplink_gbps": 12_800}}


def _overall(tasks: Mapping[str, Row]) -> dict[str, float]:
    rows = tasks.values()
    return {
        "worst_job_slowdown": max(row["worst_job_slowdown"] for row in rows),
        "budget_kept_share": 1 - sum(row["over_budget_share"] for row in rows) / len(rows),
        "work_under_cap": tasks["capped"]["throughput_ratio"],
    }


ENTRY = replace(
    V0,
    id="ThunderfieldSite-v0",
    scenario="contended",
    max_slowdown=1.10,
    takes_cap=True,
    placements=("whole-nodes",),
    keywords=Keywords(reward="additive"),
    levers=(*V0.levers, "traffic_class"),
    task=site,
    controllers={
        **{name: V0.controllers[name] for name in ("static", "all-rack", "tuned", "zeus", "pid")},
        "planner": V0.controllers["planner"],
        "rule": "tf_gym.controllers.rule:Rule",
        "dl-amcc": TRAINED / "site-dl-amcc",
        "ppo": TRAINED / "site-ppo",
        "sb3-ppo": TRAINED / "site-ppo",
        "oracle": "tf_gym.controllers.site_oracle:SiteOracle",
    },
    compared=("static", "tuned", "dl-amcc", "ppo"),
    live="dl-amcc",
    leaderboard=Leaderboard(
        presets=("contended", "llm", "capped"),
        controllers=("static", "rule", "tuned", "dl-amcc", "ppo"),
        is_valid=lambda row: row["over_budget_share"] <= _MOST_OVER_BUDGET,
        rule=f"on each task at most {_MOST_OVER_BUDGET:.0%} of its episodes pass the budget",
        overall=_overall,
    ),
    learners={
        "ppo": {
            **V0.learners["ppo"],
            "steps": 2_400_000,
            "variations": [
                {"weight": 2},
                {"preset": "llm", "overrides": _HALF},
                {"preset": "capped", "overrides": _HALF},
            ],
            "budget_margin": 0.3,
        },
        "dl-amcc": {
            "steps": 360_000,
            "inputs": {"extras": row_inputs(site).extras},
            "variations": [{"weight": 5}, {"preset": "llm"}, {"weight": 3, "preset": "capped"}],
        },
    },
)
