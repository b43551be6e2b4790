"""Measures batch balancing: on mixed GPUs, after a straggler, and beside power control.

Run as `python -m benchmarks.companions.saddle`.
"""

import gymnasium
import numpy as np
from matplotlib.figure import Figure

from benchmarks import page
from tf_gym.cli.common import print_table
from tf_gym.controllers.base import Controller
from tf_gym.controllers.loading import load_controller
from tf_gym.evaluation.episodes import episode_numbers, play_episodes
from tf_gym.evaluation.statistics import paired_edp
from tf_gym.scenario.loading import load_scenario
from tf_gym.sim.simulator import Simulator, hand_placed

QUIET = {"traffic": {"share": 0}, "stragglers": {"share": 0}}
EPISODES = 32


class FixedLimit(Controller):
    """Holds every node halfway between its default limit and its lowest."""

    def _decide(self, obs, state, episode_start):
        return self.view.build_action(power=np.zeros((len(obs), 1))), state


CONTROLLERS = {"static": "static", "fixed limit": FixedLimit, "pid": "pid"}


def mixed_job(model, balanced, gpus=(4, 4, 4)):
    """A job on a V100 node, a P100 node and a K80 node, with nothing else running."""
    settings = {"disturbances": QUIET, "control": {"balance_batches": balanced}}
    simulator = Simulator(load_scenario("heterogeneous", settings))
    simulator.start(hand_placed((model, dict(zip((0, 4, 8), gpus, strict=True)))))
    return simulator


def _iterate(simulator):
    """Runs the only job into its next iteration."""
    job = simulator.jobs[0]
    done = job["iterations"]
    while job["iterations"] == done:
        simulator.advance(job["due_s"])


def straggler_response(jitter, strength, iterations):
    """Node 0's batch and the compute time over the ideal, before, in and after its slow spell."""
    calm = QUIET | {"gpu_spread": 0, "compute_jitter": jitter}
    settings = {"disturbances": calm, "control": {"balance_batches": True}}
    simulator = Simulator(load_scenario("small", settings))
    simulator.start(hand_placed(("resnet50", dict.fromkeys(range(4), 8))))
    slots, rows = simulator.world.slot[:4], []
    for slowed, count in zip((0, strength, 0), iterations, strict=True):
        simulator.world.link["strength"][0] = slowed
        simulator.adjust(0)
        for _ in range(count):
            rows.append((slots["batch"][0], _over_ideal(slots)))
            _iterate(simulator)
    return np.array(rows)


def _over_ideal(slots):
    speed = slots["gpus"] @ (slots["batch"] / slots["pace_s"]) / slots["gpus"].sum()
    return slots["pace_s"].max() * speed


def _mixed_rows():
    for model in ("resnet50", "bert-base", "deepspeech2"):
        even, balanced, ratios = mixed_job(model, False), mixed_job(model, True), []
        for _ in range(200):
            ratios.append(_over_ideal(balanced.world.slot[:3]))
            _iterate(balanced)
        even.advance(balanced.now_s)
        speedup = balanced.totals["work_gpu_s"] / even.totals["work_gpu_s"]
        settled = np.flatnonzero(np.array(ratios) > 1.05)[-1] + 1
        yield model, f"{ratios[0]:.2f}", f"{max(ratios[50:]):.3f}", settled, f"{speedup:.2f}"


def _draw_straggler():
    batch, ratio = straggler_response(0.01, 0.3, (15, 45, 40)).T
    ideal = np.repeat([1, 4 / (3 * 1.3 + 1), 1], (15, 45, 40))
    overshoot = max((ideal - batch)[15:60].max(), (batch - ideal)[60:].max())
    print(
        f"A 30% straggler: {(ratio[15:60] > 1.05).sum()} iterations over 1.05 of the ideal, "
        f"{(ratio[60:] > 1.05).sum()} after it ends; overshoot {overshoot:.1%} of an even share."
    )
    figure = Figure(figsize=(9, 2.8), layout="constrained")
    left, right = figure.subplots(1, 2)
    left.plot(batch, label="balanced")
    left.plot(ideal, "k:", label="ideal", drawstyle="steps-post")
    left.set(xlabel="Iteration", ylabel="Straggler's batch / even share")
    left.legend()
    right.plot(ratio)
    right.set(xlabel="Iteration", ylabel="Compute time / ideal split's")
    page.save(figure, "saddle")


def _control_rows():
    for preset in ("heterogeneous", "default"):
        tables = []
        for balanced in (False, True):
            control = {"levers": "power", "balance_batches": balanced}
            scenario = load_scenario(preset, {"control": control})
            env = gymnasium.make("Thunderfield-v0", scenario=scenario, split="val")
            for name, factory in CONTROLLERS.items():
                controller = load_controller(factory, env)
                tables.append(play_episodes(env, controller, episode_numbers(EPISODES)))
                sums = (
                    tables[-1][k].sum() / tables[0][k].sum() for k in ("work_gpu_s", "energy_j")
                )
                edp = "{:.3f} ({:.3f} to {:.3f})".format(*paired_edp(tables[-1], tables[0]))
                yield preset, balanced, name, *(f"{ratio:.3f}" for ratio in sums), edp


def main():
    """Prints the tables and draws the picture."""
    header = ("model", "even / ideal", "worst after 50", "iterations to 5%", "speed-up")
    print_table(header, list(_mixed_rows()))
    _draw_straggler()
    print_table(("preset", "balanced", "power", "work", "energy", "EDP"), list(_control_rows()))


if __name__ == "__main__":
    main()
