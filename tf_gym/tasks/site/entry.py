"""What `ThunderfieldSite-v0` tells the shared commands."""

from collections.abc import Mapping
from dataclasses import replace

from tf_gym.ids.entry import TRAINED, Leaderboard, Row
from tf_gym.tasks import site
from tf_gym.tasks.keywords import Keywords
from tf_gym.tasks.v0.entry import ENTRY as V0

_MOST_OVER_BUDGET = 0.05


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
        "rule": "tf_gym.controllers.rule:Rule",
        "dl-amcc": TRAINED / "site-dl-amcc",
        "ppo": TRAINED / "site-ppo",
        "sb3-ppo": TRAINED / "site-ppo",
        "oracle": "tf_gym.controllers.site_oracle:SiteOracle",
    },
    compared=("static", "tuned", "dl-amcc", "sb3-ppo"),
    live="dl-amcc",
    leaderboard=Leaderboard(
        presets=("contended", "llm", "capped"),
        controllers=("static", "rule", "tuned", "dl-amcc", "sb3-ppo"),
        is_valid=lambda row: row["over_budget_share"] <= _MOST_OVER_BUDGET,
        rule=f"on each task at most {_MOST_OVER_BUDGET:.0%} of its episodes pass the budget",
        overall=_overall,
    ),
)
