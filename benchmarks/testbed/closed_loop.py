"""Real training under each controller, while other traffic moves between the uplinks.

Needs Linux, root, iproute2 and about 30 minutes. Other work on the machine slows grouped jobs most.
All traffic stays inside network namespaces. Each repeat runs every controller, in a new order,
under traffic that the simulator draws, and that is typical of the scenario. The prediction is for
the same traffic, and the expected gain is the simulator's in the long run, over 300 draws.
"""

import argparse
import json
import random
import signal
import sys
from typing import Any

import numpy as np
from scipy import stats

from benchmarks import page
from benchmarks.testbed.live_run import bed
from benchmarks.testbed.network import lack
from benchmarks.testbed.spells import SHAPES, TICK_S, WARM_UP_S, predict, scenario_of, typical_seed

CONTROLLERS = {
    "static": "static",
    "all-rack": "all-rack",
    "rule": "benchmarks.testbed.rule:BusyRacks",
    "dl-amcc": "dl-amcc-live",
    "planner": "planner",
}
# Apart from the seeds among which repeats choose.
_ANY_TRAFFIC = range(10**6, 10**6 + 300)


def ratio(ours: np.ndarray, theirs: np.ndarray) -> tuple[float, list[float]]:
    """The geometric mean of the repeats' ratios, and its 95% interval by Student's t."""
    logs = np.log(ours / theirs)
    reach = stats.t.ppf(0.975, len(logs) - 1) * stats.sem(logs)
    return float(np.exp(logs.mean())), np.exp(logs.mean() + np.array([-reach, reach])).tolist()


def measure(
    controllers: dict[str, str], repeats: range, seconds: int, shape: str
) -> list[dict[str, Any]]:
    """A row for each controller."""
    scenario, busy = scenario_of(shape), np.zeros(len(repeats))
    real, predicted, cores = ({n: np.zeros(len(repeats)) for n in controllers} for _ in range(3))
    losses: dict[str, list[list[float]]] = {name: [] for name in controllers}
    with bed(shape) as testbed:
        for index, repeat in enumerate(repeats):
            seed = typical_seed(scenario, repeat, seconds)
            for name in random.Random(seed).sample(list(controllers), len(controllers)):
                predicted[name][index], traffic = predict(
                    scenario, controllers[name], seed, seconds
                )
                busy[index] = np.mean(traffic[round(WARM_UP_S / TICK_S) :] > 0)
                real[name][index], seen, cores[name][index] = testbed.run(
                    controllers[name], traffic
                )
                losses[name].append(seen)
                paces = f"{real[name][index]:.3f}, predicted {predicted[name][index]:.3f}"
                print(f"Repeat {repeat}, {name}: iterations a second {paces}", file=sys.stderr)
        plain = np.array(testbed.plain_losses(max(len(s) for r in losses.values() for s in r)))
    expected = {
        name: np.array([predict(scenario, given, seed, seconds)[0] for seed in _ANY_TRAFFIC])
        for name, given in controllers.items()
    }
    rows = []
    for name in controllers:
        row: dict[str, Any] = {"controller": name, "iterations_per_s": real[name].tolist()}
        row["predicted_iterations_per_s"] = predicted[name].tolist()
        for key, baseline in ("throughput", "static"), ("over_all_rack", "all-rack"):
            row[f"{key}_ratio"], row[f"{key}_ci95"] = ratio(real[name], real[baseline])
            row[f"predicted_{key}_ratio"] = ratio(predicted[name], predicted[baseline])[0]
        row["expected_throughput_ratio"] = float(expected[name].sum() / expected["static"].sum())
        row["busy_share"], row["cores"] = float(busy.mean()), float(cores[name].max())
        row["loss_gap"] = max(float(abs(s / plain[: len(s)] - 1).max()) for s in losses[name])
        rows.append(row)
    return rows


def as_table(rows: list[dict[str, Any]], seconds: int) -> str:
    """For the manual."""
    lines = []
    for row in rows:
        cells = [f"`{row['controller']}`", f"{np.mean(row['iterations_per_s']):.2f}"]
        cells.append(f"{np.mean(row['predicted_iterations_per_s']):.2f}")
        for key in "throughput", "over_all_rack":
            value, (low, high) = row[f"{key}_ratio"], row[f"{key}_ci95"]
            cells.append("1" if low == high else f"{value:.3f} ({low:.3f}–{high:.3f})")
            cells.append(f"{row[f'predicted_{key}_ratio']:.3f}")
        cells.insert(5, f"{row['expected_throughput_ratio']:.3f}")
        lines.append([*cells, f"{row['cores']:.2f}", f"{row['loss_gap']:.0e}"])
    measured = "Iterations a second", "Against `static`", "Against `all-rack`"
    header = ["Controller", *(t for title in measured for t in (title, "Predicted"))]
    header.insert(5, "Expected")
    table = page.table([*header, "Busy cores", "Loss gap"], lines)
    size = f"{len(rows[0]['iterations_per_s'])} repeats of {seconds} s"
    return f"{table}\n\nIn {size}, each uplink was busy {rows[0]['busy_share']:.0%} of the time."


def main() -> None:
    """Measures, and prints a table."""
    parser = argparse.ArgumentParser(
        "python -m benchmarks.testbed.closed_loop", description=__doc__
    )
    parser.add_argument("--repeats", type=int, default=6, help="at least 2")
    parser.add_argument("--first", type=int, default=0, help="the first repeat's number")
    parser.add_argument("--seconds", type=int, default=45, help="timed in each run: 1 to 120")
    parser.add_argument("--dl-amcc", default=CONTROLLERS["dl-amcc"], help="another run folder")
    parser.add_argument("--shape", choices=SHAPES, default="one-rank", help="of a node")
    parser.add_argument("--json", action="store_true", help="print JSON instead")
    parser.add_argument("--write", action="store_true", help="also update docs/live.md")
    args = parser.parse_args()
    if args.repeats < 2 or args.first < 0 or not 1 <= args.seconds <= 120:
        parser.error("--repeats starts at 2 and --first at 0, and --seconds is from 1 to 120")
    if lacking := lack():
        parser.error(lacking)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    repeats = range(args.first, args.first + args.repeats)
    try:
        rows = measure(CONTROLLERS | {"dl-amcc": args.dl_amcc}, repeats, args.seconds, args.shape)
    except KeyboardInterrupt:
        parser.exit(130, "Interrupted. The namespaces are removed.\n")
    except OSError as error:
        parser.exit(1, f"{error}\n")
    document = {"repeats": args.repeats, "seconds": args.seconds, "shape": args.shape, "rows": rows}
    print(json.dumps(document, indent=2) if args.json else as_table(rows, args.seconds))
    if args.write:
        page.fill(
            page.DOCS / "live.md", {f"closed-loop-{args.shape}": as_table(rows, args.seconds)}
        )


if __name__ == "__main__":
    main()
