"""The rules that save most at the meter within a slowdown, from runs under a few flat limits.

A job's pace and power depend on its own limit, and hardly on those of others. So a handful of flat
runs shows what any limit would do to any group of jobs, and no candidate needs a run of its own.
"""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from tf_gym.replays.jobs import Chosen
from tf_gym.replays.ledger import gpu_figure_by_node
from tf_gym.replays.outcomes import Outcome
from tf_gym.replays.rules import first_matches
from tf_gym.scenario.policy import NAMED_FIELDS, Policy, Rule
from tf_gym.scenario.scenario import Scenario

# The flat limits that are run, as shares of the highest. Those between them are interpolated.
_RUNGS = (0.93, 0.85, 0.75, 0.65, 0.5, 0.35)
_LIMIT_STEP_W = 5
# The rest are assumed. Later jobs will differ, so the search uses only this much of the slowdown,
# and adds one standard error to what it measures.
_AIM = 0.95
# A group with less of the GPU time or fewer jobs is too small to have a rule of its own.
_LEAST_SHARE, _LEAST_JOBS = 0.02, 5
# More rules must save this much more than fewer, and a limit this share of its jobs' energy.
_WORTH_MORE_RULES, _WORTH_A_LIMIT = 1.03, 1e-3
_SIZES = (256, 64, 16, 8, 2)


def limits_to_run(scenario: Scenario) -> list[float]:
    """The flat limits that the search needs runs of, from the highest down."""
    top_w = gpu_figure_by_node(scenario, "default_w").max()
    least_w = gpu_figure_by_node(scenario, "min_w").min()
    return sorted({float(max(least_w, round(share * top_w))) for share in _RUNGS} - {top_w})[::-1]


def sparing_services(chosen: Chosen) -> list[Rule]:
    """The rule that best tells services from other jobs, and leaves them alone, if there is one."""
    jobs = chosen.jobs
    gpu_s = np.where(jobs["service"], 1, -1) * jobs["gpus"] * jobs["duration_s"]
    best, most = [], 0.0
    for field in "partition", "qos", "tenant":
        names, group = np.unique(chosen.labels(field).astype(object), return_inverse=True)
        lead_gpu_s = np.bincount(group, gpu_s)
        serves = (lead_gpu_s > 0) & (names != "")
        if lead_gpu_s[serves].sum() > most * (1 + 1e-9):
            rule = Rule.model_validate({field: names[serves].tolist(), "pause": "never"})
            best, most = [rule], lead_gpu_s[serves].sum()
    return best


def sparing_own(policy: Policy | None, chosen: Chosen, scenario: Scenario) -> list[Rule]:
    """The rules by which a site's policy exempts some of the jobs from lower limits."""
    top_w = gpu_figure_by_node(scenario, "default_w").max()
    return [
        rule
        for rule in (policy.rules if policy else ())
        # A rule that gives its jobs a turn to pause is there for that, and protects nothing.
        if (rule.limit_w or top_w) >= top_w and rule.pause in (None, "never")
        if not rule.matches(gpus=1) and not first_matches([rule], chosen).all()
    ]


def spared(policy: Policy | None, chosen: Chosen, scenario: Scenario) -> list[Rule]:
    """The rules that a search starts from: the site's own, and one for any services beyond them."""
    rules = [*sparing_own(policy, chosen, scenario), *sparing_services(chosen)]
    return [rules[at] for at in np.unique(first_matches(rules, chosen)) if at < len(rules)]


class PolicySearch:
    """Chooses limits for groups of jobs.

    Args:
        chosen: The jobs.
        runs: Their outcomes by flat limit, in watts. The highest is `static`'s.
        max_slowdown: For the jobs of each rule, on average by GPU time.
    """

    def __init__(self, chosen: Chosen, runs: Mapping[float, Outcome], max_slowdown: float) -> None:
        self._chosen, self._rungs_w = chosen, sorted(runs)
        static, capped = runs[max(runs)], [runs[limit_w] for limit_w in self._rungs_w]
        self._gpu_s, self._working_j = np.maximum(static.gpu_s, 1e-9), static.working_j
        # Arrays are (rungs, jobs). A service gets no credit for the work that it leaves undone.
        needed_gpu_s = np.array([run.needed_gpu_s(static) for run in capped])
        self._slowdown = needed_gpu_s / self._gpu_s
        pace_j = np.array([run.working_j / np.maximum(run.gpu_s, 1e-9) for run in capped])
        self._saved_j = static.working_j - pace_j * needed_gpu_s
        self._aim = 1 + _AIM * (max_slowdown - 1)
        steps = np.arange(0, max(runs), _LIMIT_STEP_W, dtype=float)[::-1]
        self._limits_w = np.append(max(runs), steps[steps >= min(runs)])

    def rules(self, spared: Sequence[Rule]) -> list[Rule]:
        """The best rules, after those that are `spared` and come first."""
        is_open = first_matches(spared, self._chosen) == len(spared)
        flat_w, most_j = self._best_limit(is_open)
        best = [Rule(limit_w=flat_w)]
        for groups in self._groupings(is_open):
            own = first_matches(groups, self._chosen)
            large = [
                rule for at, rule in enumerate(groups) if self._is_large(is_open & (own == at))
            ]
            own = np.where(is_open, first_matches(large, self._chosen), -1)
            found = [self._best_limit(own == at) for at in range(len(large))]
            # The last rule also gets the jobs of tenants to come, so it is no lower than the flat.
            rest = own == len(large)
            found.append(self._best_limit(rest, flat_w) if rest.any() else (flat_w, 0.0))
            if (saved_j := sum(saved_j for _, saved_j in found)) > _WORTH_MORE_RULES * most_j:
                limited = zip([*large, Rule()], found, strict=True)
                best = [rule.model_copy(update={"limit_w": w}) for rule, (w, _) in limited]
                most_j = saved_j
        top_w = self._limits_w[0]
        best = [r.model_copy(update={"limit_w": None}) if r.limit_w == top_w else r for r in best]
        return [*spared, *_shortest(best)]

    def _groupings(self, is_open: np.ndarray) -> Iterator[list[Rule]]:
        yield [Rule(min_gpus=size) for size in _SIZES]
        for field in reversed(NAMED_FIELDS):
            names, group = np.unique(self._chosen.labels(field).astype(object), return_inverse=True)
            gpu_s = np.bincount(group, self._gpu_s * is_open)
            large = (gpu_s >= _LEAST_SHARE * self._gpu_s.sum()) & (names != "")
            yield [Rule.model_validate({field: name}) for name in names[large]]

    def _is_large(self, own: np.ndarray) -> bool:
        is_busy = self._gpu_s[own].sum() >= _LEAST_SHARE * self._gpu_s.sum()
        return bool(is_busy and own.sum() >= _LEAST_JOBS)

    def _best_limit(self, own: np.ndarray, least_w: float = 0.0) -> tuple[float, float]:
        """Some jobs' best limit, and what it saves. Interpolating errs on the safe side."""
        if not own.any():
            return float(self._limits_w[0]), 0.0
        slowdown, weights = self._slowdown[:, own], self._gpu_s[own] / self._gpu_s[own].sum()
        # A mean that a few large jobs dominate says little about the next ones.
        error = slowdown.std(axis=1) * np.sqrt(weights @ weights)
        feared, saved_j = (
            np.interp(self._limits_w, self._rungs_w, by_rung)
            for by_rung in (slowdown @ weights + error, self._saved_j @ own)
        )
        # Under a scheduler, luck can make a lower limit look faster than a higher one.
        allowed = np.maximum.accumulate(feared) <= self._aim
        allowed &= (self._limits_w >= least_w) & (saved_j > _WORTH_A_LIMIT * self._working_j @ own)
        saved_j = np.where(allowed, saved_j, 0.0)
        return float(self._limits_w[saved_j.argmax()]), float(saved_j.max())


def _shortest(rules: list[Rule]) -> list[Rule]:
    """The same policy in the fewest rules. They are of one kind, and the last matches any job."""
    *groups, last = rules
    if groups and groups[0].min_gpus:
        kept = [a for a, b in zip(groups, rules[1:], strict=True) if a.limit_w != b.limit_w]
    else:
        by_limit: dict[float | None, Rule] = {}
        for rule in groups:
            field = next(name for name in NAMED_FIELDS if getattr(rule, name))
            names = (getattr(by_limit.get(rule.limit_w), field, ()), getattr(rule, field))
            by_limit[rule.limit_w] = rule.model_copy(update={field: names[0] + names[1]})
        kept = [rule for limit_w, rule in by_limit.items() if limit_w != last.limit_w]
    return [*kept, last] if last.limit_w else kept
