"""A replay from Python, as a DataFrame."""

import os
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tf_gym.ids.registry import entry_of
from tf_gym.replays import answers
from tf_gym.replays.jobs import Selection
from tf_gym.replays.outputs import Outputs, facts_of
from tf_gym.replays.plans import Plan
from tf_gym.replays.questions import USUAL_MAX_SLOWDOWN, Questions
from tf_gym.replays.results import Replay
from tf_gym.replays.tariff import Tariff
from tf_gym.scenario.loading import ScenarioLike, on_engine
from tf_gym.scenario.policy import PolicyLike

if TYPE_CHECKING:
    import pandas as pd


def replay(
    schedulers: Sequence[Any] | Mapping[str, Any] = ("fifo", "tiresias", "hived"),
    controllers: Sequence[Any] | Mapping[str, Any] | None = None,
    *,
    scenario: ScenarioLike | None = None,
    trace: str | os.PathLike[str] | None = None,
    nominal: bool = False,
    start: str | float | None = None,
    end: str | float | None = None,
    jobs: int | None = None,
    guesses: bool = True,
    seed: int = 0,
    workers: int = 1,
    ray: str | None = None,
    on_progress: Callable[[float], None] | None = None,
    engine: str | None = None,
    caps: Sequence[float] = (),
    shortcuts: bool = True,
    price: float | None = None,
    carbon: float | None = None,
    pue: float | None = None,
    report: str | os.PathLike[str] | None = None,
    plan_out: str | os.PathLike[str] | None = None,
    jobs_out: str | os.PathLike[str] | None = None,
    env: str | None = None,
    tariff: str | os.PathLike[str] | None = None,
    demand_charge: float | None = None,
    currency: str | None = None,
    timezone: str | None = None,
    power_out: str | os.PathLike[str] | None = None,
    site_cap: float | str | os.PathLike[str] | None = None,
    feed_kw: float | None = None,
    policy: PolicyLike | None = None,
    policy_out: str | os.PathLike[str] | None = None,
    max_slowdown: float = USUAL_MAX_SLOWDOWN,
) -> "pd.DataFrame":
    """Runs every job to its end under whole schedulers, with and without control.

    Args:
        schedulers: Names, subclasses of `Scheduler` or "module:Class", in a list or by label.
        controllers: What `load_controller` takes, likewise. By default `planner`, if not nominal.
            `static` always gets a row, and `power-only` does beside any other.
        scenario, trace: As for `gym.make`. A trace is never thinned.
        nominal: Whether jobs keep their durations, and preemption and moves are free.
        start, end: Take the jobs submitted between these: seconds since the first, or dates.
        jobs: How many to generate (200), or the most to take from a trace.
        guesses: Whether to also find each saving's range, by varying the main assumptions.
        seed: Keys generated jobs and disturbances.
        workers, ray, on_progress, engine: As for `compare`.
        caps: Flat limits in watts a GPU, each of which gets a row such as `cap-250`.
        shortcuts: Whether a long replay may take those that `notes` then lists.
        price, carbon, pue: A kWh's price and grams of CO2, and the facility's PUE.
        report, plan_out, jobs_out: New files for the HTML report, the limits chosen and `per_job`.
            If interrupted, they get the rows that have finished.
        env: The controllers' environment id. Lag is estimated from each job's timers.
        tariff: A CSV of `time`, `price` and perhaps `carbon`, in place of one `price`.
        demand_charge: For a kW of each month's highest mean over 15 minutes.
        currency: What to call money.
        timezone: That of times without an offset in `tariff` and `site_cap`. By default UTC.
        power_out: A new CSV of each row's means over 15 minutes.
        site_cap: The whole cluster's, in watts or as a CSV. It adds the row `site-cap`.
        feed_kw: The site's feed, for `nodes_that_fit` and `work_at_feed`.
        policy: Rules, as a TOML file or a dict. They add the row `policy`.
        policy_out: A new file for the rules that save most, which are then searched for.
        max_slowdown: The most that those rules, or anything else advised, may slow jobs.

    Returns:
        A row for each scheduler and controller, as `tf-gym replay --json` gives them. Its `attrs`
        hold `nominal`, `skipped`, `engine`, `notes`, `currency`, `advice`, `found_policy` and the
        DataFrame `per_job`.
    """
    import pandas as pd

    from tf_gym.evaluation.details import Details

    prices = Tariff(price, carbon, pue, tariff, demand_charge, currency, timezone)
    questions = Questions.asked(prices, policy, site_cap, feed_kw, max_slowdown, policy_out)
    plan = Plan(schedulers, controllers, nominal, guesses, caps, shortcuts, env, questions)
    paths = jobs_out, plan_out, report, power_out, policy_out
    outputs = Outputs(*(None if path is None else Path(path) for path in paths))
    outputs.check(plan)
    times = (None if time is None else str(time) for time in (start, end))
    selection = Selection(next(times), next(times), jobs, seed)
    settings = on_engine(entry_of(env).load_scenario(scenario, trace), engine)
    finished: deque[Replay] = deque(maxlen=1)
    try:
        result = answers.replay(
            settings, plan, selection, workers, ray, on_progress, finished.append
        )
    except KeyboardInterrupt:
        if finished and finished[0].rows():
            outputs.write(finished[0])
        raise
    outputs.write(result)
    frame = pd.DataFrame(result.rows())
    per_job = Details(result.job_rows(), columns=result.JOB_COLUMNS)
    frame.attrs = facts_of(result) | {"per_job": per_job}
    return frame
