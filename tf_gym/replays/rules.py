"""A policy's rules, as they fall on a replay's jobs."""

import functools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from tf_gym.replays.jobs import Chosen
from tf_gym.replays.pauses import NEVER_PAUSES
from tf_gym.scenario.policy import NAMED_FIELDS, Policy, Rule
from tf_gym.support.text import one_line

_PAUSE_RANKS = {"first": 1.0, None: 0.0, "last": -1.0, "never": NEVER_PAUSES}


class JobRules(NamedTuple):
    """What a policy sets for each job, as `SimulatedMachines` takes it. Arrays are (jobs,)."""

    limit_w: np.ndarray
    pause_rank: np.ndarray


def first_matches(rules: Sequence[Rule], chosen: Chosen) -> np.ndarray:
    """The position of each job's rule, or the number of rules if it has none, (jobs,)."""

    @functools.cache
    def first(tenant: str, partition: str, qos: str, gpus: int) -> int:
        found = (at for at, rule in enumerate(rules) if rule.matches(tenant, partition, qos, gpus))
        return next(found, len(rules))

    labels = (chosen.labels(name) for name in NAMED_FIELDS)
    return np.fromiter(map(first, *labels, chosen.jobs["gpus"].tolist()), int)


def rules_by_job(policy: Policy, chosen: Chosen) -> JobRules:
    """Each job's limit and turn to pause. A service never pauses, whatever its rule says."""
    rules, own = (*policy.rules, Rule()), first_matches(policy.rules, chosen)
    ranks = np.array([_PAUSE_RANKS[rule.pause] for rule in rules])[own]
    limits_w = np.array([rule.limit_w or math.inf for rule in rules])[own]
    return JobRules(limits_w, np.where(chosen.jobs["service"], NEVER_PAUSES, ranks))


def highest_limit_w(policy: Policy) -> float:
    """The highest limit that any job to come could have. Infinity is none."""
    highest_w = 0.0
    for rule in policy.rules:
        highest_w = max(highest_w, rule.limit_w or math.inf)
        if rule.matches(gpus=1):
            return highest_w
    return math.inf


def unused_rules(policy: Policy, chosen: Chosen) -> Iterator[str]:
    """Says why each rule that no job falls under has none."""
    used = set(first_matches(policy.rules, chosen).tolist())
    for at, rule in enumerate(policy.rules):
        # A last rule for all other jobs is there for those to come.
        if at not in used and not (rule is policy.rules[-1] and rule.matches(gpus=1)):
            why = _why(rule, chosen)
            yield one_line(f"Rule {at + 1} of the policy ({whom(rule, at)}) matches no job: {why}.")


def whom(rule: Rule, at: int) -> str:
    """The jobs that the rule at a position matches, in words."""
    named = ((name, getattr(rule, name)) for name in NAMED_FIELDS)
    parts = [f"{name} {' or '.join(values)}" for name, values in named if values]
    if (rule.min_gpus or 0) > 1:
        parts.append(f"at least {rule.min_gpus:,} GPUs")
    return " and ".join(parts) or ("all other jobs" if at else "all jobs")


def _why(rule: Rule, chosen: Chosen) -> str:
    if not first_matches([rule], chosen).all():
        return "earlier rules take all that it would"
    for name in NAMED_FIELDS:
        alone = Rule(**{name: getattr(rule, name)})
        if first_matches([alone], chosen).all():
            present = sorted(set(chosen.labels(name).tolist()) - {""})
            shown = ", ".join(repr(value[:40]) for value in present[:10])
            return f"the jobs' {name} is one of {shown}" if present else f"no job has a {name}"
    if (most := int(chosen.jobs["gpus"].max())) < (rule.min_gpus or 0):
        return f"the largest has {most:,} GPUs"
    return "none meets all its conditions at once"
