"""Emerald AI's Phoenix event through `replay --site-cap`, with the trial's tiers as a policy.

python -m benchmarks.grid_event

It writes its table into docs/your-cluster.md. The record is the watts of 256 A100s alone, so hosts
and switches are left out. Each minute of the event becomes a cap, at the same share of our draw.
"""

import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import tf_gym
from benchmarks import page
from benchmarks.data import data_folder
from benchmarks.validation.phoenix import read_shares

# An event is any minute a tenth below the usual draw.
_EVENT_SHARE = 0.9
# Assumed: a fabric that holds no job back.
_LINKS = {"nic_gbps": 1600, "nics_per_node": 8, "rack_uplink_gbps": 6400, "pod_uplink_gbps": 25600}
_SITE = {"cluster": _LINKS, "power": {"host_w_per_gpu": 0, "switch_w": 0}}
# Each job's GPUs and model, in the record's order. It names only the services' sizes. The others
# are assumed, to fill the cluster and to come near its weighted throughput.
_JOBS = (
    (64, "llama3-8b"),
    *((gpus, "serving") for gpus in (32, 48, 48)),
    (32, "qwen2.5-14b"),
    (32, "mistral-7b"),
)
_TIERS = [{"qos": "Flex 1", "pause": "never"}, {"qos": "Flex 2", "pause": "last"}]
_TIERS += [{"qos": "Flex 3", "pause": "first"}]


def play(shares: np.ndarray, tiers: pd.Series) -> tuple[np.ndarray, pd.Series]:
    """Each job's throughput over the whole record, and the row `site-cap`."""
    record_s = 60 * len(shares)
    jobs = pd.DataFrame(_JOBS, columns=["gpus", "model"])
    jobs = jobs.assign(submit_s=0, duration_s=record_s, qos=tiers.to_numpy())
    jobs["service"] = jobs.model == "serving"
    with tempfile.TemporaryDirectory() as folder:
        trace, caps = Path(folder, "jobs.csv"), Path(folder, "caps.csv")
        jobs.to_csv(trace, index=False)
        options: dict[str, Any] = {"scenario": _SITE, "trace": trace, "engine": "averaged"}
        static = tf_gym.replay(["fifo"], ["static"], **options).attrs["per_job"]
        usual_w = (static.gpu_energy_j / static.run_s).sum()
        caps_w = np.where(shares < _EVENT_SHARE, shares * usual_w, np.nan)
        times_s = 60 * np.arange(len(shares))
        pd.DataFrame({"time_s": times_s, "cap_w": caps_w}).to_csv(caps, index=False)
        options |= {"site_cap": caps, "policy": {"rules": _TIERS}, "guesses": False}
        table = tf_gym.replay(["fifo"], ["static"], **options)
    capped = table.attrs["per_job"].query("controller == 'site-cap'")
    # A training job makes up after the record what it lost during it.
    delay_s = capped.run_s * (1 - 1 / capped.slowdown)
    throughput = np.where(capped.service, capped.throughput, 1 - delay_s / record_s)
    return throughput, table.iloc[-1]


def block(data: Path) -> str:
    """Our throughput beside the measured."""
    folder = data / "grid" / "emerald"
    measured = pd.read_csv(folder / "SRP_exp_performance.csv")
    by_job, weighted = measured.iloc[:-1], measured.Performance.iloc[-1]
    ours, row = play(read_shares(folder / "SRP_total_power.csv"), by_job.Flexibility)
    gpus, serves = np.array([(size, model == "serving") for size, model in _JOBS]).T
    rows = [("All jobs", f"{weighted:.2f}", f"{np.average(ours, weights=gpus):.2f}")]
    for name, weights in ("Services", gpus * serves), ("Training", gpus * (1 - serves)):
        means = (np.average(one, weights=weights) for one in (by_job.Performance, ours))
        rows.append((name, *(f"{mean:.2f}" for mean in means)))
    if row.over_cap_s or row.pauses:
        raise RuntimeError("Limits alone no longer hold the cap. Rewrite the page's text.")
    return page.table(("Throughput over the record", "Measured", "Replayed"), rows)


def main() -> None:
    """Writes the table."""
    page.fill(page.DOCS / "your-cluster.md", {"phoenix-replay": block(data_folder())})


if __name__ == "__main__":
    main()
