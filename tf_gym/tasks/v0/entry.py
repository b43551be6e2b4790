"""What `Thunderfield-v0` tells the shared commands."""

import numpy as np

from tf_gym.ids.entry import TRAINED, Entry, Leaderboard
from tf_gym.tasks import v0
from tf_gym.tasks.keywords import Keywords

# Keeps a ratio of no work to no work at 1.
_TINY = 1e-12
# The shipped `ppo`'s settings. agents/ppo.toml explains each.
_PPO = {
    "steps": 18_000_000,
    "round_steps": 61_440,
    "variations": [{"weight": 3}, {"placement": "hived"}],
    "episode_steps": 96,
    "keywords": {"observations": "rows", "actions": "nodes", "reward": "additive", "hold": 4},
    "envs": 128,
    "copies": 4,
    "n_steps": 12,
    "batch_size": 512,
    "epochs": 1,
    "learning_rate": 2e-3,
    "gamma": 0.5,
    "ent_coef": 0.025,
    "final_ent_share": 0.2,
    "power_deviations": [0.2, 0.1],
    "hidden": [128, 64],
    "critic_hidden": [32],
    "multiplier_rate": 0.002,
}


def pool(ours: np.ndarray, baseline: np.ndarray) -> dict[str, float]:
    """A comparison's columns besides EDP. docs/comparing.md defines them."""
    energy, gpu_energy, work = (
        float((ours[key].mean() + _TINY) / (baseline[key].mean() + _TINY))
        for key in ("energy_j", "gpu_energy_j", "work_gpu_s")
    )
    return {
        "gpu_edp_ratio": gpu_energy / work**2,
        "energy_per_work_ratio": energy / work,
        "throughput_ratio": work,
        "worst_job_slowdown": float(np.percentile(ours["worst_job_slowdown"], 95)),
        "burst_share": float(ours["waited_gpu_s"].sum() / (ours["held_gpu_s"].sum() + _TINY)),
    }


ENTRY = Entry(
    id="Thunderfield-v0",
    scenario="default",
    placements=("tiresias", "hived"),
    keywords=Keywords(),
    levers=("grouping", "power"),
    task=v0,
    controllers={
        "static": "tf_gym.controllers.base:Static",
        "all-rack": "tf_gym.controllers.base:AllRack",
        "tuned": "tf_gym.controllers.tuned:Tuned",
        "planner": "tf_gym.controllers.planner:Planner",
        "zeus": "tf_gym.controllers.zeus:Zeus",
        "pid": "tf_gym.controllers.pid:Pid",
        "dl-amcc": TRAINED / "dl-amcc",
        "dl-amcc-live": TRAINED / "dl-amcc-live",
        "ppo": TRAINED / "ppo",
        "sb3-ppo": TRAINED / "ppo",
        "oracle": "tf_gym.controllers.oracle:Oracle",
    },
    baseline="static",
    compared=("static", "tuned", "dl-amcc", "ppo"),
    charted=("static", "all-rack", "tuned"),
    featured="dl-amcc",
    live="dl-amcc-live",
    edp={"energy_j": 1, "work_gpu_s": -2},
    pool=pool,
    columns={
        "gpu_edp_ratio": "GPU EDP",
        "energy_per_work_ratio": "energy/work",
        "throughput_ratio": "throughput",
        "worst_job_slowdown": "worst job",
        "burst_share": "burst",
    },
    leaderboard=Leaderboard(
        presets=("default", "contended", "llm"),
        controllers=("static", "all-rack", "tuned", "dl-amcc", "ppo"),
    ),
    plot="tf_gym.evaluation.episode_plot:plot_episode",
    learners={"ppo": _PPO, "dl-amcc": {}},
)
