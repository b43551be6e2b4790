"""What holding a site's cap costs, apart from any policy that is in force all the time."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tf_gym.evaluation.request import STATIC
from tf_gym.replays.advice import Option, option_of
from tf_gym.replays.meter import QUARTER_S
from tf_gym.replays.plans import POLICY, SITE_CAP, Case
from tf_gym.replays.results import Replay
from tf_gym.replays.tariff import Tariff
from tf_gym.replays.wording import NOTHING, counted, figure, percent, span
from tf_gym.scheduling.caps import Caps


class Binding(NamedTuple):
    """The quarters of an hour in which the cluster would pass the cap.

    Attributes:
        starts_s: When each begins, (quarters,).
        cut_share: How far the draw falls in them.
        service_loss: The share of their throughput that services lose in them, if any run then.
    """

    starts_s: np.ndarray
    cut_share: float
    service_loss: float | None

    @property
    def span_s(self) -> float:
        """Their length together."""
        return QUARTER_S * len(self.starts_s)


class Event(NamedTuple):
    """The row `site-cap`.

    Attributes:
        option: It, against the row that it builds on: `policy` if there is one, and else `static`.
        policy_file: The rules that both rows have, or empty text.
        binding: None if no quarter's mean passes the cap.
    """

    option: Option
    policy_file: str
    binding: Binding | None

    @property
    def summary(self) -> str:
        """Whether the cap is held, how, and at what cost, in a few sentences."""
        row, chosen = self.option.row, self.option.replay.chosen
        held = f"passed for {span(row['over_cap_s'])}" if row["over_cap_s"] else "held"
        if row["lowest_limit_w"] is None and not (row["pauses"] or row["over_cap_s"]):
            return "The cap is held, with no lower limit and no pause."
        how = counted(row["pauses"], "pause") if row["pauses"] else "no pause"
        if row["lowest_limit_w"]:
            how = f"limits down to {int(row['lowest_limit_w'])} W on every job’s GPUs, and {how}"
        basis = f"the rules in {self.policy_file}" if self.policy_file else "today’s limits"
        outcome, usual = self.option.replay.pair(self.option.case)
        slowdown = outcome.slowdown(usual)
        costs = [f"that costs {figure(row['gpu_hours_added'])} GPU-hours"]
        if (longer := slowdown.max() - 1) >= NOTHING:
            job = chosen.names[slowdown.argmax()]
            costs.append(f"the job hit hardest, “{job}”, runs {percent(longer)} longer")
        if row["timed_out"]:
            costs.append(f"{counted(row['timed_out'], 'more job')} would pass a time limit")
        text = f"The cap is {held}, with {how}. Against {basis} alone, {'; '.join(costs)}."
        if self.binding and self.binding.service_loss:
            loss = percent(self.binding.service_loss)
            text += f" Services lose about {loss} of their throughput meanwhile."
        return text


def event_of(result: Replay, scheduler: str, tariff: Tariff) -> Event | None:
    """That under a scheduler, if its row has finished."""
    static, case = Case(scheduler, STATIC), Case(scheduler, SITE_CAP)
    questions = result.runner.plan.questions
    basis = Case(scheduler, POLICY) if questions.policy else static
    if not (result.caps and {case, basis} <= result.outcomes.keys()):
        return None
    pair = {static: result.outcomes[basis], case: result.outcomes[case]}
    option = option_of(replace(result, outcomes=pair, found=None), case, tariff)
    file = questions.policy_file if questions.policy else ""
    return Event(option, file, _binding(option, result.caps))


def _binding(event: Option, caps: Caps) -> Binding | None:
    result, (outcome, usual) = event.replay, event.replay.pair(event.case)
    before_kw, after_kw = (one.meter.power_kw(result.quarters) for one in (usual, outcome))
    edges_s = result.calendar.first_s + QUARTER_S * np.arange(result.quarters + 1)
    middle = np.searchsorted(caps.times_s, edges_s[:-1] + QUARTER_S / 2, side="right")
    if not (binds := 1000 * before_kw > np.append(np.inf, caps.caps_w)[middle]).any():
        return None
    bound_s = np.append(0, np.cumsum(QUARTER_S * binds))
    inside_s = np.interp(usual.end_s, edges_s, bound_s) - np.interp(usual.start_s, edges_s, bound_s)
    due_gpu_s = usual.served_gpu_s @ (inside_s / np.maximum(usual.end_s - usual.start_s, 1e-9))
    lost_gpu_s = (usual.served_gpu_s - outcome.served_gpu_s).sum()
    loss = float(np.clip(lost_gpu_s / due_gpu_s, 0, 1)) if due_gpu_s else None
    return Binding(edges_s[:-1][binds], 1 - after_kw[binds].sum() / before_kw[binds].sum(), loss)
