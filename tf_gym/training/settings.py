"""Hyperparameters. An environment id may change the defaults, to those of its shipped weights."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any

from pydantic import AfterValidator, Field, model_validator

from tf_gym.scenario.base import Settings, Share
from tf_gym.scenario.loading import load_scenario, merge, preset_names
from tf_gym.scenario.scenario import Scenario
from tf_gym.scheduling.custom import PLACEMENTS
from tf_gym.support.errors import unknown
from tf_gym.tasks.v0.context.inputs import Inputs

# The learners price a budget themselves, so this warning about their episodes does not apply.
TOO_SHORT = ".*too short to judge"

Width = Annotated[int, Field(ge=1, le=4096)]
Deviation = Annotated[float, Field(ge=1e-3, le=10)]
Weight = Annotated[float, Field(ge=0)]


def _ours(placement: str) -> str:
    if placement not in PLACEMENTS:
        raise ValueError(
            f"{unknown('placement', placement, PLACEMENTS)} Give your own to train, as placement."
        )
    return placement


class Variation(Settings):
    """A share of the training data: the scenario with some settings changed.

    Attributes:
        placement: By default the id's own.
        preset: One to take in the scenario's place, under the same `control`.
    """

    weight: float = Field(default=1.0, gt=0)
    placement: Annotated[str, AfterValidator(_ours)] | None = None
    overrides: dict[str, Any] = Field(default_factory=dict)
    preset: str | None = None

    def base(self, scenario: Scenario) -> Scenario:
        """What its overrides are laid over."""
        if self.preset is None:
            return scenario
        if self.preset not in preset_names():
            raise unknown("preset", self.preset, preset_names())
        return load_scenario(self.preset).model_copy(update={"control": scenario.control})


_FAST_FABRIC = {"nic_gbps": 800, "rack_uplink_gbps": 3200, "pod_uplink_gbps": 12800}
_SMALL = {"racks_per_pod": 2, "nodes_per_rack": 2, "rack_uplink_gbps": 100, "pod_uplink_gbps": 100}
_SMALL_JOBS = {"gpu_time_by_size": {"1": 60, "2": 10, "4": 40, "8": 100}}
_VARIATIONS = (
    Variation(weight=16),
    Variation(weight=8, placement="hived"),
    Variation(overrides={"workload": {"communication_scale": 0.3}}),
    Variation(placement="hived", overrides={"workload": {"communication_scale": 2.0}}),
    Variation(overrides={"workload": _SMALL_JOBS}),
    Variation(overrides={"cluster": _FAST_FABRIC}),
    Variation(weight=2, overrides={"cluster": _SMALL}),
    Variation(overrides={"cluster": {"pods": 8}}),
)
# What only the PPO of releases before SB3's had, which learned from paired trials.
_GONE = (
    *("hold_steps", "settling_steps", "scored_steps", "power_steps", "logit_noise", "power_noise"),
    *("power_share", "exploration_bonus", "neighbour_weight", "inputs"),
)


class TrainingSettings(Settings):
    """What both learners have. The TOML files in agents/ explain each key."""

    steps: int = Field(ge=1, le=10**10)
    variations: tuple[Variation, ...] = Field(default=(Variation(),), min_length=1)
    episode_steps: int | None = Field(default=None, ge=4, le=4096)
    val_episodes: int = Field(default=16, ge=1, le=10_000)

    def mix(
        self, scenario: Scenario, placement: Any = None
    ) -> Sequence[tuple[Scenario, Any, float]]:
        """Each variation's scenario, its placement unless one is given, and its share."""
        length = {"control": {"episode_steps": self.episode_steps}} if self.episode_steps else {}
        total = sum(variation.weight for variation in self.variations)
        return [
            (
                load_scenario(v.base(scenario), merge(length, v.overrides)),
                placement or v.placement,
                v.weight / total,
            )
            for v in self.variations
        ]


class LossWeights(Settings):
    """The paper's α, β, γ and δ."""

    burst: Weight = 0.3
    cluster: Weight = 0.1
    power: Weight = 0.5
    edp: Weight = 200.0


class DlAmccSettings(TrainingSettings):
    """DL-AMCC's."""

    steps: int = Field(default=420_000, ge=1, le=10**10)
    inputs: Inputs = Inputs()
    variations: tuple[Variation, ...] = Field(default=_VARIATIONS, min_length=1)
    # Short episodes show more mixes of jobs for the same number of steps.
    episode_steps: int = Field(default=16, ge=4, le=4096)
    learning_rate: float = Field(default=2e-3, gt=0, le=1)
    batch_size: int = Field(default=1024, ge=2, le=2**20)
    epochs: int = Field(default=2, ge=1, le=1000)
    rounds: int = Field(default=12, ge=1, le=1000)
    # Neighbouring steps are much alike, so only one in this many is labelled.
    label_every: int = Field(default=3, ge=1, le=4)
    hidden: tuple[Width, Width, Width] = (128, 128, 64)
    dropout: float = Field(default=0.02, ge=0, lt=1)
    loss: LossWeights = LossWeights()


class PpoSettings(TrainingSettings):
    """PPO's. Where SB3 has a default, it is the one here."""

    steps: int = Field(default=1_000_000, ge=1, le=10**10)
    round_steps: int = Field(default=250_000, ge=1)
    keywords: dict[str, Any] = Field(default_factory=dict)
    envs: int = Field(default=1, ge=1, le=4096)
    copies: int = Field(default=1, ge=1, le=64)
    n_steps: int = Field(default=2048, ge=2, le=2**16)
    batch_size: int = Field(default=64, ge=2, le=2**20)
    epochs: int = Field(default=10, ge=1, le=1000)
    learning_rate: float = Field(default=3e-4, gt=0, le=1)
    gamma: Share = 0.99
    gae_lambda: Share = 0.95
    clip_range: float = Field(default=0.2, gt=0)
    ent_coef: Weight = 0.0
    final_ent_share: Share = 1.0
    power_deviations: tuple[Deviation, Deviation] | None = None
    hidden: tuple[Width, ...] = Field(default=(64, 64), max_length=8)
    critic_hidden: tuple[Width, ...] = Field(default=(64, 64), max_length=8)
    multiplier_rate: Weight = 0.0
    cost_limit: float = Field(default=0.005, gt=0)
    budget_margin: float = Field(default=0.0, ge=0, lt=1)

    @property
    def policy(self) -> str:
        """Which of SB3's it trains."""
        return "ClusterPolicy" if self.keywords.get("observations") == "rows" else "MlpPolicy"

    @property
    def hold(self) -> int:
        """How many simulated steps an action lasts."""
        return int(self.keywords.get("hold", 1))

    @model_validator(mode="before")
    @classmethod
    def _not_for_paired_trials(cls, values: Mapping[str, Any]) -> Any:
        if gone := [key for key in _GONE if key in values]:
            raise ValueError(
                f"`ppo` is now Stable-Baselines3's PPO, which has no {', '.join(gone)}. Remove "
                "what it lacks, or start again from agents/ppo.toml, which explains its settings."
            )
        return values
