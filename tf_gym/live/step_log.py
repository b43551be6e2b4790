"""Steps in words, and as plain values."""

from collections.abc import Callable, Sequence
from statistics import fmean
from typing import Any

from tf_gym.live.control import Step
from tf_gym.live.survey import SlotTarget

_MOST_HOSTS_NAMED = 16


def as_values(step: Step, hosts: Sequence[str]) -> dict[str, Any]:
    """For a line of JSON. A job on its launch ring has one group."""
    survey, targets, other_loads, cpu_s = step.decision
    jobs = [
        {
            "name": job.name,
            "iteration_s": job.iteration_s,
            "groups": _groups(targets.groupings[job.launch], hosts)
            or [[hosts[slot.node] for slot in job.slots]],
        }
        for job in survey.jobs
    ]
    return {
        "step": step.number,
        "unix_s": survey.unix_s,
        "applied": step.applied,
        "agents": len(survey.nodes),
        "jobs": jobs,
        "limits_w": {hosts[node]: limit_w for node, limit_w in targets.limits_w.items()},
        "other_loads": other_loads,
        "cpu_s": cpu_s,
    }


class Narrator:
    """Says what has changed since the last step."""

    def __init__(self, hosts: Sequence[str], say: Callable[[str], None]) -> None:
        self._hosts, self._say = hosts, say
        self._lines: dict[int | None, str] = {}

    def tell(self, step: Step) -> None:
        """Takes the next step."""
        survey, targets, *_ = step.decision
        lines: dict[int | None, str] = {
            None: f"agents {len(survey.nodes)}, jobs {len(survey.jobs)}"
        }
        for job in survey.jobs:
            groups = _groups(targets.groupings[job.launch], self._hosts)
            text = " | ".join(map(" ".join, groups)) if len(groups) > 1 else "the launch ring"
            if len(job.slots) > _MOST_HOSTS_NAMED and len(groups) > 1:
                text = f"groups of {', '.join(str(len(group)) for group in groups)} nodes"
            limits_w = [targets.limits_w[s.node] for s in job.slots if s.node in targets.limits_w]
            if (own_w := targets.job_limits_w) is not None:
                limits_w = [own_w[job.launch]] * len(job.slots) if job.launch in own_w else []
            if limits_w:
                text += f"; about {round(fmean(limits_w), -1):g} W on {len(limits_w)} node"
                text += "s" * (len(limits_w) > 1)
            lines[job.launch] = f"{job.name} {'gets' if step.applied else 'would get'} {text}"
        for key, line in lines.items():
            if line != self._lines.get(key):
                self._say(f"Step {step.number}: {line}")
        self._lines = lines


def _groups(by_node: dict[int, SlotTarget], hosts: Sequence[str]) -> list[list[str]]:
    groups: dict[int, list[str]] = {}
    for node, target in by_node.items():
        groups.setdefault(target.group, []).append(hosts[node])
    return list(groups.values())
