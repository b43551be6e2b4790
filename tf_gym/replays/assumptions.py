"""The assumptions behind a saving, and the other values that its range tries for each."""

from typing import NamedTuple

import numpy as np

from tf_gym.cluster.fabric import build_fabric
from tf_gym.scenario.curves import Curve
from tf_gym.scenario.gpus import FAMILIES
from tf_gym.scenario.scenario import Scenario
from tf_gym.scheduling.interface import Setup
from tf_gym.sim.power import curve_of


class Assumption(NamedTuple):
    """Something that a job log does not say.

    Attributes:
        title: What it is, for a report.
        factors: By "low" or "high", a factor on the assumed value.
        remedy: The measurement that would settle it.
    """

    title: str
    factors: dict[str, float]
    remedy: str


# The factors are assumed, unless a comment says otherwise.
ASSUMPTIONS = {
    "communication": Assumption(
        "How much jobs communicate",
        {"low": 0.25, "high": 2.0},
        "Profile the largest jobs for the share of a step spent in all-reduce. Then name their "
        "models in the trace, or set workload.communication_scale.",
    ),
    "slowdown": Assumption(
        "How much a limit slows a job (the power curve)",
        # Measured fine-tuning jobs slow a third as much as the catalogue's pretraining.
        {"low": 0.3, "high": 1.5},
        "Time your commonest job at three or more power limits, and run tf-gym calibrate power.",
    ),
    "draw": Assumption(
        "How hard jobs drive their GPUs",
        {"low": 0.75},
        "Log nvidia-smi's power.draw on a few nodes for a day, and run tf-gym import telemetry.",
    ),
    "host_power": Assumption(
        "What a host draws beside its GPUs",
        {"low": 0.5, "high": 1.5},
        "Read a busy server's power at its supply, take off its GPUs', and set "
        "power.host_w_per_gpu.",
    ),
}


# Assumed: what one measurement leaves open, since it is of a few jobs or of a few servers.
_MEASURED_FACTORS = {"low": 0.8, "high": 1.2}


def is_measured(assumption: str, scenario: Scenario) -> bool:
    """Whether a site's file has a value of its own for an assumption, as its remedy asks."""
    if not scenario.sources:
        return False
    if assumption == "slowdown":
        curves = (
            scenario.power.curves.get(gpu, {}) for gpu in build_fabric(scenario.cluster).gpu_types
        )
        return all("all" in own or own.keys() >= set(FAMILIES) for own in curves)
    if assumption == "host_power":
        return scenario.power.host_w_per_gpu != Scenario().power.host_w_per_gpu
    return assumption == "communication" and scenario.workload.communication_scale != 1


class Guess(NamedTuple):
    """One side of one assumption."""

    assumption: str
    side: str

    def factor(self, scenario: Scenario) -> float:
        """What the scenario's value is multiplied by."""
        if is_measured(self.assumption, scenario):
            return _MEASURED_FACTORS[self.side]
        return ASSUMPTIONS[self.assumption].factors[self.side]

    @property
    def key(self) -> str:
        """Where a row holds the saving under it."""
        return f"kwh_saved_{self.side}_{self.assumption}"


GUESSES = [Guess(name, side) for name, one in ASSUMPTIONS.items() for side in one.factors]
# Stands for no guess, on the stretch of a long replay on which the guesses are tried.
AS_ASSUMED = Guess("", "")


def guesses_to_run(jobs: np.ndarray) -> list[Guess]:
    """Those that need runs of their own. A host's power does not: it changes no job's pace."""
    skipped = {"host_power"} if np.isnan(jobs["demand_w"]).any() else {"host_power", "draw"}
    return [guess for guess in GUESSES if guess.assumption not in skipped]


def under(guess: Guess, setup: Setup) -> Setup:
    """The same jobs and cluster, if a guess were the truth."""
    if guess == AS_ASSUMED:
        return setup
    # A copy is not validated, so a guess may pass the setting's own bounds.
    scenario, factor = setup.scenario, guess.factor(setup.scenario)
    if guess.assumption == "communication":
        scale = scenario.workload.communication_scale * factor
        workload = scenario.workload.model_copy(update={"communication_scale": scale})
        # Jobs would have waited for another share of the time in which their power was measured.
        jobs = setup.jobs.copy()
        jobs["busy_share"] = 0
        return setup._replace(
            scenario=scenario.model_copy(update={"workload": workload}), jobs=jobs
        )
    names = ("demand_w",) if guess.assumption == "draw" else ("slope", "steep", "starved")
    curves = {
        gpu: {f: _scaled(curve_of(scenario, f, gpu), names, factor) for f in FAMILIES}
        for gpu in build_fabric(scenario.cluster).gpu_types
    }
    power = scenario.power.model_copy(update={"curves": curves})
    return setup._replace(scenario=scenario.model_copy(update={"power": power}))


def _scaled(curve: Curve, names: tuple[str, ...], factor: float) -> Curve:
    return curve.model_copy(update={name: getattr(curve, name) * factor for name in names})
