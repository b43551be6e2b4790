"""The report's charts. Each is drawn twice, so that its text stays legible on a phone."""

import base64
import io
from collections.abc import Callable
from datetime import datetime
from typing import Any, NamedTuple

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import StrMethodFormatter

from tf_gym.replays.advice import Option, applied_limits_w
from tf_gym.replays.event import Binding
from tf_gym.replays.meter import QUARTER_S
from tf_gym.scheduling.caps import Caps
from tf_gym.support.text import one_line

_INCHES = ((8.6, 3.3), (3.9, 3.5))
_GREY, _BLUE, _ORANGE = "#6b7280", "#1d5fa8", "#c2570c"
_MARKERS = "Ds^vP*X"
# The room that a label such as "300 W" needs.
_LABEL_INCHES = np.array([0.5, 0.2])
# With fewer quarters of an hour than this, the simulator's finer record is drawn.
_FEW_QUARTERS = 24
# A label is never a formula, and the same replay gives the same bytes.
_STYLE: dict[Any, Any] = {
    **{"text.parse_math": False, "text.usetex": False, "svg.hashsalt": "tf_gym"},
    **{"svg.fonttype": "path", "font.size": 9.5, "legend.frameon": False},
    **{"axes.spines.top": False, "axes.spines.right": False, "axes.axisbelow": True},
    **{"axes.grid": True, "grid.color": "#e8eaed", "axes.formatter.useoffset": False},
}


class Picture(NamedTuple):
    """One chart at two widths, as data URLs."""

    wide: str
    narrow: str


def power_picture(
    option: Option, caps: Caps | None = None, binding: Binding | None = None
) -> Picture:
    """A row's power over time beside `static`'s. With a site's `caps`, around their `binding`."""
    outcome, static = option.replay.pair(option.case)
    quarters = max(len(one.meter.above_idle_j) for one in (outcome, static))
    edges_s = option.replay.calendar.first_s + QUARTER_S * np.arange(quarters + 1)
    series = {}
    baseline = "Without the cap" if caps else "No change"
    for name, one in (baseline, static), (_short(option.name), outcome):
        chart = one.energy.chart
        if chart and quarters < _FEW_QUARTERS:
            series[name] = chart.mean_w / 1000, chart.edges_s
        else:
            series[name] = one.meter.power_kw(quarters), edges_s
    first_s, from_s, to_s = 0.0, 0.0, max(edges[-1] for _, edges in series.values())
    if binding:
        first_s, last_s = binding.starts_s[0], binding.starts_s[-1] + QUARTER_S
        margin_s = 1.5 * (last_s - first_s)
        from_s, to_s = max(0.0, first_s - margin_s), min(to_s, last_s + margin_s)
    calendar, since = option.replay.calendar, f"{first_s + option.replay.chosen.origin_s:,.0f} s"
    if calendar.is_dated:
        since = (
            f"{datetime.fromtimestamp(calendar.start_s + first_s, calendar.zone):%Y-%m-%d %H:%M %Z}"
        )
    units = ((86_400, "Days"), (3_600, "Hours"), (60, "Minutes"))
    unit_s, unit = next((pair for pair in units if to_s - from_s >= 3 * pair[0]), (1, "Seconds"))

    def draw(axes: Axes) -> None:
        for (name, (kw, edges)), colour in zip(series.items(), (_GREY, _BLUE), strict=False):
            axes.stairs(kw, (edges - first_s) / unit_s, baseline=None, color=colour, label=name)
        top_kw = 1.08 * max(kw.max() for kw, _ in series.values())
        if caps:
            kw = np.where(caps.caps_w / 1000 < top_kw, caps.caps_w / 1000, np.nan)
            times = (np.append(caps.times_s, max(to_s, caps.times_s[-1])) - first_s) / unit_s
            axes.hlines(kw, times[:-1], times[1:], color=_ORANGE, ls="--", label="The cap asked")
        axes.set(xlabel=f"{unit} from {since}", ylabel="Whole cluster, kW")
        axes.set(xlim=((from_s - first_s) / unit_s, (to_s - first_s) / unit_s), ylim=(0, top_kw))

    return _picture(draw)


def trade_picture(options: list[Option], max_slowdown: float) -> Picture:
    """Each row's saving in a year, with its range, against its slowdown. A line joins the caps."""
    caps_w = options[0].replay.runner.plan.caps_w
    caps = [option for option in options if option.case.controller in caps_w]
    caps.sort(key=lambda option: -caps_w[option.case.controller])
    others = [option for option in options if option.case.controller not in caps_w]

    def draw(axes: Axes) -> None:
        axes.axhline(0, color=_GREY, lw=1)
        axes.axvline(100 * (max_slowdown - 1), color=_GREY, ls=":", label="Slowdown allowed")
        if caps:
            points = np.transpose([(0, 0), *map(_point, caps)])
            axes.plot(*points, "-o", color=_BLUE, markevery=slice(1, None), label="Flat limits")
        for index, option in enumerate(others):
            marker = _MARKERS[index % len(_MARKERS)]
            axes.plot(*_point(option), marker, color=_ORANGE, label=_short(option.name))
        for group, colour in (caps, _BLUE), (others, _ORANGE):
            for option in group:
                ends = [option.row[f"meter_kwh_saved_{end}"] for end in ("low", "high")]
                if None not in ends:
                    low, high = option.year.scale * np.array(ends)
                    axes.vlines(_point(option)[0], low, high, color=colour, lw=4, alpha=0.22)
        axes.set(xlabel="Change in jobs’ run time, %", ylabel="kWh saved in a year")
        axes.yaxis.set_major_formatter(StrMethodFormatter("{x:,.10g}"))
        axes.margins(x=0.16, y=0.12)
        _label_caps(axes, caps)

    return _picture(draw)


def _label_caps(axes: Axes, caps: list[Option]) -> None:
    """Labels those that have room, from the lowest limit up. The table lists them all."""
    axes.autoscale_view()
    placed: list[np.ndarray] = []
    for option in reversed(caps):
        # The axes take about three quarters of the figure.
        at = axes.transLimits.transform(_point(option)) * 0.75 * axes.figure.get_size_inches()  # type: ignore[union-attr]
        if all((abs(at - other) > _LABEL_INCHES).any() for other in placed):
            limits_w = applied_limits_w(option.replay, option.case.controller)
            text = "/".join(f"{limit_w:g}" for limit_w in limits_w) + " W"
            axes.annotate(text, _point(option), (5, -12), textcoords="offset points", color=_BLUE)
            placed.append(at)


def _point(option: Option) -> tuple[float, float]:
    return 100 * (option.row["slowdown_mean"] - 1), option.year.kwh


def _short(label: str) -> str:
    text = one_line(label)
    return text if len(text) <= 30 else f"{text[:29]}…"


def _picture(draw: Callable[[Axes], None]) -> Picture:
    urls = []
    with mpl.rc_context(_STYLE):
        for inches, columns in zip(_INCHES, (3, 1), strict=True):
            figure, file = Figure(figsize=inches, layout="constrained"), io.BytesIO()
            draw(figure.subplots())
            figure.legend(loc="outside upper left", ncols=columns)
            figure.savefig(file, format="svg", metadata={"Date": None})
            urls.append(f"data:image/svg+xml;base64,{base64.b64encode(file.getvalue()).decode()}")
    return Picture(*urls)
