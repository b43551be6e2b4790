"""Filling in the report's template."""

from importlib import resources
from typing import Any

import jinja2

from tf_gym.evaluation.request import STATIC
from tf_gym.replays import wording
from tf_gym.replays.advice import Advice, Option, advise
from tf_gym.replays.event import event_of
from tf_gym.replays.plans import POLICY, SITE_CAP
from tf_gym.replays.report import charts, tables
from tf_gym.replays.report.sources import sources
from tf_gym.replays.results import Replay
from tf_gym.support.text import one_line
from tf_gym.support.version import __version__


def render(result: Replay) -> str:
    """The page, for a replay in which some row has finished."""
    plan, scenario = result.runner.plan, result.runner.setup.scenario
    given = plan.questions.tariff
    tariff = given.filled()
    advice = advise(result, tariff)
    best, everyday = advice.best, _everyday(advice)
    whole = [
        o for o in advice.options if o.case.scheduler == advice.scheduler and o.replay is result
    ]
    # With nothing to advise, the details are those of the row that came nearest.
    shown = best or min(everyday[advice.scheduler], key=_distance, default=whole[0])
    feed_rows = [whole[0], *everyday[advice.scheduler]]
    roomiest = max(feed_rows, key=lambda option: round(option.row["work_at_feed"] or 0, 3))
    statics = [option for option in advice.options if option.case.controller == STATIC]
    statics.sort(key=lambda option: option.case.scheduler != advice.scheduler)
    return _template().render(
        advice=advice,
        best=best,
        shown=shown,
        static=whole[0],
        policy=best and best.case.controller == POLICY and best.replay.runner.plan.questions.policy,
        everyday=everyday,
        whole=whole,
        feed_rows=feed_rows,
        roomiest=None if plan.questions.feed_kw is None else roomiest,
        event=event_of(result, advice.scheduler, tariff),
        statics=statics,
        given=given,
        tariff=tariff,
        currency=tariff.currency or "your currency",
        questions=plan.questions,
        plan=plan,
        scenario=scenario,
        result=result,
        version=__version__,
    )


def _distance(option: Option) -> tuple[bool, bool, float]:
    """How far a row is from being advised: those that can be applied, save and slow least lead."""
    is_controller = option.case.controller not in (POLICY, *option.replay.runner.plan.caps_w)
    return is_controller, option.year.kwh <= 0, option.row["slowdown_mean"]


def _everyday(advice: Advice) -> dict[str, list[Option]]:
    """Each scheduler's rows but for the baseline and the event, the advice's scheduler first."""
    found: dict[str, list[Option]] = {advice.scheduler: []}
    for option in advice.options:
        if option.case.controller not in (STATIC, SITE_CAP):
            found.setdefault(option.case.scheduler, []).append(option)
    return found


def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=_printable,
    )
    environment.globals |= {"tables": tables, "charts": charts, "sources": sources}
    names = ("figure", "percent", "span", "counted")
    environment.filters |= {name: getattr(wording, name) for name in names}
    return environment.from_string(
        resources.files(__package__).joinpath("page.html").read_text("utf-8")
    )


def _printable(value: Any) -> Any:
    """Spells out a name's control characters. What a macro has made is markup, and stays."""
    return one_line(value) if isinstance(value, str) and not hasattr(value, "__html__") else value
