"""Emerald AI's demand-response event in Phoenix, played as a schedule of the site's cap.

The record is the watts of 256 A100s alone, each minute. Each minute of an event becomes a cap, at
the same share of our own uncapped draw. No controller acts, so one limit for all GPUs meets it.
"""

import tempfile
from pathlib import Path
from typing import NamedTuple

import gymnasium as gym
import numpy as np
import pandas as pd

EVENTS = {"SRP": "SRP_total_power.csv"}
# Assumed: the first half hour is the usual draw, and an event is any minute a tenth below that.
_USUAL_MINUTES, _EVENT_SHARE = 30, 0.9
_MINUTE_S = 60
# Assumed: a fabric that holds no job back, and six jobs of about the trial's models, all training.
_CLUSTER = {
    "nic_gbps": 1600,
    "nics_per_node": 8,
    "rack_uplink_gbps": 6400,
    "pod_uplink_gbps": 25600,
    "ring_over": "nccl",
}
_JOBS = (
    *(("llama3-8b", gpus) for gpus in (48, 48, 48, 32)),
    ("qwen2.5-14b", 48),
    ("mistral-7b", 32),
)


class Outcome(NamedTuple):
    """Means over an event's minutes, as shares of the uncapped."""

    minutes: int
    cap: float
    draw: float
    work: float


def read_shares(path: Path) -> np.ndarray:
    """Each minute's draw over the usual."""
    watts = pd.read_csv(path)["total"].interpolate().to_numpy()
    return watts / watts[:_USUAL_MINUTES].mean()


def play(shares: np.ndarray) -> Outcome:
    """Plays one episode without a cap, and again under the event's."""
    event = shares < _EVENT_SHARE
    with tempfile.TemporaryDirectory() as folder:
        trace, schedule = Path(folder, "jobs.csv"), Path(folder, "caps.csv")
        jobs = pd.DataFrame(_JOBS, columns=["model", "gpus"]).assign(submit_s=0, duration_s=1e6)
        # The test split is a trace's last fifth, so it gets each job once.
        pd.concat([jobs] * 5).to_csv(trace, index=False)
        usual_w, usual_work = _episode(trace, None, len(shares))
        # Outside the event, a cap that never binds.
        caps_w = np.where(event, shares, 10) * usual_w.mean()
        times_s = _MINUTE_S * np.arange(len(shares))
        pd.DataFrame({"time_s": times_s, "cap_w": caps_w}).to_csv(schedule, index=False)
        draw_w, work = _episode(trace, schedule, len(shares))
    return Outcome(
        int(event.sum()),
        shares[event].mean(),
        draw_w[event].mean() / usual_w.mean(),
        work[event].sum() / usual_work[event].sum(),
    )


def _episode(trace: Path, schedule: Path | None, minutes: int) -> np.ndarray:
    """Each minute's draw and work, (2, minutes)."""
    scenario = {
        "cluster": _CLUSTER,
        "control": {"step_s": _MINUTE_S, "episode_steps": minutes},
        "power": {"host_w_per_gpu": 0, "switch_w": 0, "site_cap": schedule},
    }
    env = gym.make("ThunderfieldSite-v0", scenario=scenario, trace=trace, split="test").unwrapped
    env.reset(options={"episode": 0})
    infos = [env.step(env.noop_action())[4] for _ in range(minutes)]
    if (env.gpu_owners() < 0).any():
        raise RuntimeError("The jobs no longer fill the cluster. Lengthen them.")
    return np.array([(info["site_power_w"], info["work_gpu_s"]) for info in infos]).T
