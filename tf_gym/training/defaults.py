"""What each id changes in the learners' settings. agents/ppo.toml explains the keys."""

from typing import Any

from tf_gym.ids.description import task_of
from tf_gym.tasks.v0.rows import row_inputs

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
    "hidden": [128, 64],
    "critic_hidden": [32],
    "multiplier_rate": 0.002,
}
# Halved, the two presets of 64 nodes share a batch with `contended`.
_HALF = {"cluster": {"racks_per_pod": 4, "pod_uplink_gbps": 12_800}}
LEARNERS: dict[str, dict[str, Any]] = {
    "Thunderfield-v0": {"ppo": _PPO, "dl-amcc": {}},
    "ThunderfieldSite-v0": {
        "ppo": _PPO
        | {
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
            "inputs": {"extras": row_inputs(task_of("ThunderfieldSite-v0")).extras},
            "variations": [{"weight": 5}, {"preset": "llm"}, {"weight": 3, "preset": "capped"}],
        },
    },
}
