"""What `tf-gym replay` prints."""

import time
from typing import TYPE_CHECKING, Any

from tf_gym.cli.common import print_table, say
from tf_gym.support.text import one_line

if TYPE_CHECKING:
    from tf_gym.replays.results import Replay

# A replay that is over sooner needs no news on the way.
LONG_S = 30.0


class RowAnnouncer:
    """Prints a line for each row of a long replay as it finishes, which outlives even a kill."""

    def __init__(self) -> None:
        self._began_s = time.monotonic()
        self._told: set[tuple[str, str]] = set()

    def __call__(self, result: "Replay") -> None:
        if result.is_whole or time.monotonic() - self._began_s < LONG_S:
            return
        for row in result.rows():
            if (key := (row["scheduler"], row["controller"])) not in self._told:
                self._told.add(key)
                say(
                    f"Finished {row['controller']} under {row['scheduler']}: jobs use "
                    f"{row['job_energy_j'] / 3.6e6:,.1f} kWh, {row['saved_share']:.1%} saved, run "
                    f"time {row['slowdown_mean'] - 1:+.1%}, peak {row['peak_kw']:,.1f} kW.",
                    err=True,
                )


def print_rows(result: "Replay", rows: list[dict[str, Any]]) -> None:
    """Prints every row's schedule, then the savings and their costs, and then what to do."""
    from tf_gym.replays.event import event_of

    say(f"{rows[0]['jobs']:,} jobs, each run to its end.")
    for reason, count in result.chosen.skipped.items():
        say(f"Skipped {count:,}: {reason}.")
    for note in result.notes:
        say(one_line(note))
    header = ("scheduler", "controller", "mean JCT s", "mean wait s", "makespan s", "preemptions")
    titles = (*header, "across racks", "kWh", "peak kW", "fairness")
    print_table(titles, [_schedule_cells(row) for row in rows])
    for row in rows:
        if "gpu_utilisation" in row and row["controller"] == "static":
            say(f"GPU utilisation under {row['scheduler']}: {row['gpu_utilisation']:.1%}.")
    questions = result.runner.plan.questions
    controlled = [row for row in rows if row["controller"] != "static"]
    if controlled or rows[0]["bill"] is not None or questions.feed_kw is not None:
        say("What the whole cluster saves at the meter, over one period for all rows:")
        _print_cells([_meter_cells(row, questions.tariff.currency) for row in rows])
        say("What that costs, against static under the same scheduler:")
        _print_cells([_cost_cells(row) for row in rows])
    if controlled:
        say("The jobs' own energy, which is a tenant's view and not the bill's:")
        _print_cells([_saving_cells(row) for row in controlled])
    for scheduler in result.runner.plan.schedulers:
        if event := event_of(result, scheduler, questions.tariff):
            say(one_line(f"site-cap under {scheduler}: {event.summary}"))
    if result.runner.plan.caps_w or questions.policy or result.found:
        _print_advice(result)


def _print_advice(result: "Replay") -> None:
    from tf_gym.replays.advice import advise
    from tf_gym.replays.rules import whom
    from tf_gym.replays.wording import figure

    tariff = result.runner.plan.questions.tariff
    if result.found:
        for at, rule in enumerate(result.found.policy.rules):
            limit = f"{rule.limit_w:g} W" if rule.limit_w else "left alone"
            say(one_line(f"Rule {at + 1}, for {whom(rule, at)}: {limit}."))
        say(result.found.policy.description)
    advice = advise(result, tariff)
    say(one_line(f"What to do: {advice.headline} {advice.step}"))
    if best := advice.best:
        money = best.year.money
        worth = "" if money is None else f", worth {figure(money)} {tariff.currency or ''}".rstrip()
        saves = f"saves {figure(best.year.kwh)} kWh at the meter{worth}"
        say(one_line(f"In a year that {saves}, and adds {figure(best.year.gpu_hours)} GPU-hours."))
        say(one_line(f"{best.costs} {best.overruns}".rstrip()))
    if advice.scheduler != result.runner.plan.record:
        say(
            f"Under {one_line(advice.scheduler)}, luck in where jobs land can outweigh a limit. "
            "Repeat with other seeds, or give --schedulers recorded."
        )


def _print_cells(lines: list[dict[str, str]]) -> None:
    print_table(list(lines[0]), [list(cells.values()) for cells in lines])


def _schedule_cells(row: dict[str, Any]) -> list[str]:
    return [
        row["scheduler"],
        row["controller"],
        *(f"{row[key]:,.1f}" for key in ("mean_jct_s", "mean_wait_s", "makespan_s")),
        f"{row['preemptions']:,}",
        f"{row['cross_rack_gpu_share']:.0%}",
        f"{row['energy_j'] / 3.6e6:,.1f}",
        f"{row['peak_kw']:,.1f}",
        f"{row['dominant_share_fairness']:.2f}",
    ]


def _saving_cells(row: dict[str, Any]) -> dict[str, str]:
    low, high = row["kwh_saved_low"], row["kwh_saved_high"]
    return {
        "scheduler": row["scheduler"],
        "controller": row["controller"],
        "kWh saved": f"{row['kwh_saved']:,.2f}",
        "range": "-" if low is None else f"{low:,.2f} to {high:,.2f}",
        "share": f"{row['saved_share']:.1%}",
        "EDP": f"{row['edp_ratio']:.3f}",
        "slowdown p50 / p95 / p99": " / ".join(
            f"{row[f'slowdown_p{percent}']:.3f}" for percent in (50, 95, 99)
        ),
    }


def _meter_cells(row: dict[str, Any], currency: str | None) -> dict[str, str]:
    unit = f", {one_line(currency)}" if currency else ""
    columns = {
        "meter kWh saved": ("meter_kwh_saved", ",.2f"),
        f"bill{unit}": ("bill", ",.2f"),
        f"money saved{unit}": ("money_saved", ",.2f"),
        "kg CO2 saved": ("carbon_saved_kg", ",.2f"),
        "nodes that fit": ("nodes_that_fit", ","),
        "work at feed": ("work_at_feed", ".3f"),
    }
    return _cells(row, columns)


def _cost_cells(row: dict[str, Any]) -> dict[str, str]:
    columns = {
        "GPU-hours added": ("gpu_hours_added", ",.1f"),
        "services' throughput": ("service_throughput", ".3f"),
        "timed out": ("timed_out", ","),
    }
    worst = f"{one_line(row['worst_tenant'])[:40]} {row['worst_tenant_slowdown']:.3f}"
    return _cells(row, columns) | {"tenant slowed most": worst if row["worst_tenant"] else "-"}


def _cells(row: dict[str, Any], columns: dict[str, tuple[str, str]]) -> dict[str, str]:
    """A row's names, and under each title its key in its format, unless the row lacks it."""
    return {"scheduler": row["scheduler"], "controller": row["controller"]} | {
        title: f"{row[key]:{form}}"
        for title, (key, form) in columns.items()
        if row[key] is not None
    }
