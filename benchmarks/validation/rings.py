"""Which way `default` errs by running its ring over nodes, and not as NCCL does."""

import tf_gym
from benchmarks import page

EPISODES = 16
CONTROLLERS = ("pid", "tuned")


def blocks() -> dict[str, str]:
    """The same `val` episodes under each form of the all-reduce."""
    rows = []
    for form in "nodes", "gpus", "nccl":
        scenario, played = {"cluster": {"ring_over": form}}, ["static", *CONTROLLERS]
        table = tf_gym.compare(played, scenario=scenario, episodes=EPISODES, split="val")
        for placement, part in table.groupby("placement", sort=False):
            static, *others = part.itertuples()
            share = f"{static.burst_share:.1%}"
            rows.append((f"`{placement}`", f"`{form}`", share, *map(_saving, others)))
    rows.sort(key=lambda row: row[0], reverse=True)
    savings = (f"EDP saved by `{name}`" for name in CONTROLLERS)
    header = ("Placement", "`ring_over`", "Burst share of `static`", *savings)
    return {"rings": page.table(header, rows)}


def _saving(row) -> str:
    low, high = row.edp_ci95
    return f"{1 - row.edp_ratio:.1%} ({1 - high:.1%} to {1 - low:.1%})"
