"""A site's policy: which jobs get which power limit, and which pause first under a cap.

The privileged agent reads it, so nothing here may load Numba or torch.
"""

import os
from collections.abc import Mapping
from typing import Annotated, Any, Literal

import tomlkit
from pydantic import BeforeValidator, Field, StringConstraints

from tf_gym.scenario.base import Settings
from tf_gym.scenario.curves import MAX_WATTS
from tf_gym.scenario.loading import fold_case, read_toml
from tf_gym.support.errors import InputError

FORMAT_VERSION = 1
MAX_RULES = 1000
# No GPU accepts less, so a smaller number was meant as a share or as kilowatts.
LEAST_LIMIT_W = 10
NAMED_FIELDS = ("tenant", "partition", "qos")


def _as_names(value: Any) -> Any:
    """One name or several. An account may be a number."""
    listed = value if isinstance(value, list | tuple) else [value]
    return [str(name) if type(name) is int else name for name in listed]


def _lowered(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


Name = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]
Names = Annotated[tuple[Name, ...], BeforeValidator(_as_names), Field(min_length=1)]
Pause = Literal["first", "last", "never"]


class Rule(Settings):
    """It matches the jobs that meet all its conditions, so one with none matches every job.

    Attributes:
        tenant, partition, qos: The job's is one of these, in any letter case.
        min_gpus: The whole job has at least this many.
        limit_w: For each of the job's GPUs. None leaves the limit as it is.
        pause: Its turn to pause under a site's cap. None comes between "first" and "last".
    """

    tenant: Names | None = None
    partition: Names | None = None
    qos: Names | None = None
    min_gpus: int | None = Field(default=None, ge=1)
    limit_w: float | None = Field(default=None, ge=LEAST_LIMIT_W, le=MAX_WATTS)
    pause: Annotated[Pause, BeforeValidator(_lowered)] | None = None

    def matches(self, tenant: str = "", partition: str = "", qos: str = "", gpus: int = 0) -> bool:
        """Whether a job meets the conditions. What is not known of it meets none."""
        named = zip((tenant, partition, qos), (self.tenant, self.partition, self.qos), strict=True)
        return gpus >= (self.min_gpus or 0) and all(
            names is None or given.strip().casefold() in map(str.casefold, names)
            for given, names in named
        )


class Policy(Settings):
    """Rules, of which the first that matches a job counts."""

    format_version: Literal[1] = 1
    description: str = ""
    rules: tuple[Rule, ...] = Field(default=(), max_length=MAX_RULES)

    def rule_for(self, tenant: str = "", partition: str = "", qos: str = "", gpus: int = 0) -> Rule:
        """A job's rule. If none matches, one that sets nothing."""
        return next((r for r in self.rules if r.matches(tenant, partition, qos, gpus)), Rule())

    def as_toml(self) -> str:
        """The text of its file."""
        head: dict[str, Any] = {"format_version": FORMAT_VERSION}
        values = head | self.model_dump(mode="json", exclude_defaults=True)
        for rule in values.get("rules", ()):
            rule |= {key: rule[key][0] for key in NAMED_FIELDS if len(rule.get(key, ())) == 1}
            if rule.get("limit_w", 0.5).is_integer():
                rule["limit_w"] = int(rule["limit_w"])
        return tomlkit.dumps(values)


PolicyLike = str | os.PathLike[str] | Mapping[str, Any] | Policy


def load_policy(policy: PolicyLike) -> Policy:
    """Reads a policy from its TOML file, or from a dict of the same shape.

    Raises:
        InputError: The file is missing, or a key or a value is wrong.
    """
    if isinstance(policy, Policy):
        return policy
    is_file = not isinstance(policy, Mapping)
    values = fold_case(policy if isinstance(policy, Mapping) else read_toml(policy), Policy)
    origin, version = f"policy {policy}" if is_file else "policy", values.get("format_version")
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise InputError(
            f"The {origin} has format version {version}, but this release reads up to "
            f"{FORMAT_VERSION}. Upgrade tf_gym."
        )
    if isinstance(values.get("rules"), Mapping):
        raise InputError(f"Invalid {origin}. Start each rule with [[rules]], in double brackets.")
    return Policy.parse(values, origin)
