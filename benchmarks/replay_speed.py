"""How long replays take on the averaged engine, and what their shortcuts cost in accuracy.

python -m benchmarks.replay_speed [--only philly growth month decisions shortcuts] [--share 0.1]

Times are CPU seconds, without compiling, and include reading the trace. CartPole is timed before
and after each figure that refers to it.
"""

import argparse
import resource
import tempfile
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import gymnasium as gym
import numpy as np

from benchmarks.data import data_folder
from tf_gym.importers.job_tables import write_trace
from tf_gym.importers.topology import read_topology
from tf_gym.replays.answers import replay
from tf_gym.replays.jobs import Selection
from tf_gym.replays.outputs import Outputs
from tf_gym.replays.plans import Plan
from tf_gym.replays.questions import Questions
from tf_gym.replays.results import Replay
from tf_gym.replays.tariff import Tariff
from tf_gym.scenario.loading import load_scenario
from tf_gym.scenario.scenario import Scenario
from tf_gym.scheduling.fifo import Fifo
from tf_gym.scheduling.interface import Setup, play
from tf_gym.scheduling.nominal import NominalMachines
from tf_gym.workload.description import generate
from tf_gym.workload.fitting import trace_jobs
from tf_gym.workload.generators import make_generator
from tf_gym.workload.trace import Trace

AVERAGED = {"control": {"engine": "averaged"}}
PHILLY_JOBS, DAY_S = 82_247, 86_400
CAPS_W = (250, 300, 350)
CARTPOLE_STEPS = 50_000


def cartpole_step_s() -> float:
    """The baseline, with its resets."""
    env = gym.make("CartPole-v1")
    actions = np.random.default_rng(0).integers(2, size=CARTPOLE_STEPS)
    env.reset(seed=0)
    began_s = time.process_time()
    for action in actions.tolist():
        if any(env.step(action)[2:4]):
            env.reset()
    return (time.process_time() - began_s) / len(actions)


def timed(scenario: Scenario, plan: Plan, jobs: int | None) -> tuple[float, Replay]:
    """A replay's time, and its result."""
    began_s = time.process_time()
    result = replay(scenario, plan, Selection(jobs=jobs))
    return time.process_time() - began_s, result


def against_cartpole(name: str, scenario: Scenario, plan: Plan, jobs: int | None) -> str:
    """A replay's time in CartPole steps."""
    before_s = cartpole_step_s()
    time_s, result = timed(scenario, plan, jobs)
    steps = time_s / np.mean([before_s, cartpole_step_s()])
    static, peak_gb = result.rows()[0], resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    return (
        f"{name}: {static['jobs']:,} jobs over {static['makespan_s'] / DAY_S:,.0f} days, "
        f"{len(result.outcomes)} runs: {time_s:.0f} s, {steps / 1e6:.1f} million CartPole steps. "
        f"This process's peak so far: {peak_gb:.2f} GB."
    )


def philly_scenario(**workload: float) -> Scenario:
    """The Philly trace on `default`."""
    trace = data_folder() / "traces" / "philly.csv"
    return load_scenario(AVERAGED | {"workload": workload}, trace=trace)


def philly(args: argparse.Namespace) -> Iterator[str]:
    """The whole trace, with no control."""
    jobs = round(args.share * PHILLY_JOBS)
    yield against_cartpole("Philly, static", philly_scenario(), Plan(["tiresias"]), jobs)


def growth(args: argparse.Namespace) -> Iterator[str]:
    """Ten times the jobs. A cluster that fills up has more than ten times the work to simulate."""
    # With both levers, `power-only` would be run as well.
    tuned = OnlyNamed(["tiresias"], ["tuned"], guesses=False)
    for name, scenario, plan, few in (
        ("Philly cut to a day, static", philly_scenario(max_duration_s=DAY_S), None, 400),
        ("Generated, tuned", load_scenario(AVERAGED), tuned, 200),
    ):
        sizes = [round(args.share * few * factor) for factor in (1, 10)]
        runs = [timed(scenario, plan or Plan(["tiresias"]), jobs) for jobs in sizes]
        (small_s, small), (large_s, large) = runs
        gpu_s = [next(iter(one.outcomes.values())).gpu_s.sum() for one in (small, large)]
        yield (
            f"{name}, {sizes[0]:,} and {sizes[1]:,} jobs: {small_s:.2f} and {large_s:.2f} s, "
            f"{large_s / small_s:.1f} × the time for {gpu_s[1] / gpu_s[0]:.1f} × the GPU time."
        )
        for jobs, (_, result) in zip(sizes, runs, strict=True):
            yield from (f"  At {jobs:,}: {note}" for note in result.notes)


class OnlyNamed(Plan):
    """A plan without the `power-only` row."""

    def cases(self, *args: object) -> list:
        return [case for case in super().cases(*args) if case.controller != "power-only"]


def lingjun(share: float) -> tuple[Scenario, int]:
    """Lingjun's hosts, and how many generated jobs make this share of a month on them."""
    racks = read_topology(data_folder() / "topology" / "lingjun" / "topo.csv").racks
    site = load_scenario({"cluster": {"racks": racks}})
    return site, round(share * 30 * DAY_S * make_generator(site).jobs_per_s)


def decisions(args: argparse.Namespace) -> Iterator[str]:
    """The same month with a tariff, a grid event, a feed, a policy search and the report."""
    site, jobs = lingjun(args.share)
    with tempfile.TemporaryDirectory() as folder:
        trace, tariff, event = (Path(folder, f"{name}.csv") for name in ("jobs", "tariff", "event"))
        write_trace(trace, replace(generate(site, jobs, 0)[0], origin_epoch_s=1_740_787_200))
        tariff.write_text("time,price\n00:00,0.08\n16:00,0.31\n21:00,0.08\n")
        start_s = round(args.share * 20 * DAY_S)
        event.write_text(f"time_s,cap_w\n{start_s},2200000\n{start_s + 7200},\n")
        questions = Questions(Tariff(path=tariff, demand_charge=12), None, event, 4000)
        questions = replace(questions, policy_out="policy.toml")
        plan = Plan([args.scheduler], guesses=args.guesses, questions=questions)
        time_s, result = timed(load_scenario(site, AVERAGED, trace), plan, None)
        began_s = time.process_time()
        Outputs(report=Path(folder, "report.html")).write(result)
    time_s += time.process_time() - began_s
    capped, peak_gb = result.rows()[-1], resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    yield (
        f"Lingjun, {args.scheduler}, {capped['jobs']:,} jobs: {time_s / 60:.1f} minutes, "
        f"{peak_gb:.2f} GB. The event has {capped['pauses']:,} pauses. "
        f"{result.found and result.found.policy.description}"
    )


def month(args: argparse.Namespace) -> Iterator[str]:
    """Thirty days of generated jobs, left whole, on Lingjun's hosts: three caps and their range."""
    site, jobs = lingjun(args.share)
    with tempfile.TemporaryDirectory() as folder:
        trace = Path(folder, "month.csv")
        write_trace(trace, generate(site, jobs, 0)[0])
        plan = Plan([args.scheduler], guesses=args.guesses, caps=CAPS_W)
        scenario = load_scenario(site, AVERAGED, trace)
        yield against_cartpole(f"Lingjun, {args.scheduler}, three caps", scenario, plan, None)


def shortcuts(args: argparse.Namespace) -> Iterator[str]:
    """One record replayed with and without them. A scheduler's luck would hide the difference."""
    with tempfile.TemporaryDirectory() as folder:
        trace = Path(folder, "record.csv")
        write_trace(trace, generated_record(round(args.share * 5_400)))
        yield from _with_and_without(load_scenario(AVERAGED, trace=trace))


def generated_record(jobs: int) -> Trace:
    """Jobs of up to a day on `default`, with the starts and hosts that `fifo` gives them."""
    scenario = load_scenario({"workload": {"max_duration_s": DAY_S, "load": 0.6}})
    trace = generate(scenario, jobs, 0)[0]
    setup = Setup(scenario, trace_jobs(trace, scenario), nominal=True)
    history = play(Fifo(setup), NominalMachines(setup))
    order, nodes = history.timeline.job.argsort(), history.pieces["node"]
    hosts = [
        ",".join(f"node{n}" for n in run) for run in np.split(nodes, history.first_piece[1:-1])
    ]
    start_s = history.timeline.start_s[order]
    return replace(trace, start_s=start_s, node_list=np.array(hosts, object)[order])


def _with_and_without(scenario: Scenario) -> Iterator[str]:
    for taken in (False, True):
        plan = OnlyNamed(["recorded"], ["tuned"], guesses=False, caps=[250], shortcuts=taken)
        time_s, result = timed(scenario, plan, None)
        static, *others = result.rows()
        saved = ", ".join(f"{row['controller']} saves {row['saved_share']:.2%}" for row in others)
        yield (
            f"{'With' if taken else 'Without'} shortcuts, {time_s:.0f} s: jobs use "
            f"{static['job_energy_j'] / 3.6e6:,.0f} kWh, peak {static['peak_kw']:.1f} kW, {saved}."
        )
        yield from (f"  {note}" for note in result.notes)


PARTS = {
    "growth": growth,
    "philly": philly,
    "month": month,
    "decisions": decisions,
    "shortcuts": shortcuts,
}


def main() -> None:
    """Runs the chosen parts."""
    parser = argparse.ArgumentParser(prog="python -m benchmarks.replay_speed", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS, help="parts to run")
    parser.add_argument("--share", type=float, default=1.0, help="of each part's jobs")
    parser.add_argument("--scheduler", default="tiresias", help="for the month")
    parser.add_argument("--no-guesses", dest="guesses", action="store_false", help="likewise")
    args = parser.parse_args()
    timed(load_scenario(AVERAGED), Plan(["tiresias"], ["tuned"], guesses=False), 2)
    for part in args.only:
        for line in PARTS[part](args):
            print(line, flush=True)


if __name__ == "__main__":
    main()
