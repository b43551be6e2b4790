"""One episode with and without control: bursts, regrouping and power over time."""

from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from tf_gym.controllers.base import Predictor
from tf_gym.controllers.loading import load_controller
from tf_gym.envs.snapshot import CHOICE_COLOURS, take_snapshot
from tf_gym.evaluation.episodes import play_episodes
from tf_gym.support.errors import InputError
from tf_gym.telemetry.commands import POD_GROUP, RACK_GROUP

MAX_NODE_STEPS = 10_000_000
Timeline = dict[str, np.ndarray]

_FREE, _WITHOUT, _WITH, _CAP = "#d9d9d9", "#8a8a8a", "#1a7f5a", "#c0392b"
_LABELLED_RACKS = 16
_NODE_ROWS = ("wait_share", "limit", "occupied")


def plot_episode(
    env: Any, controller: Predictor, episode: int, title: str, on_progress: Callable[[float], None]
) -> tuple[Figure, dict[str, float]]:
    """The figure of an episode, and its ratios against no control."""
    without, ours = record_pair(env, controller, episode, on_progress)
    ratios = {name: values[-1] for name, values in ratios_so_far(ours).items()}
    return draw_pair(env, without, ours, title), ratios


def record_pair(
    env: Any, controller: Predictor, episode: int, on_progress: Callable[[float], None]
) -> tuple[Timeline, Timeline]:
    """Plays an episode without control, then with it.

    Returns:
        Two timelines. Each has every info key, (steps,), and `wait_share`, `limit`, `occupied`
        and `choice`, (steps, nodes).
    """
    view = env.unwrapped
    steps = view.scenario.control.episode_steps
    if steps * view.num_nodes > MAX_NODE_STEPS:
        raise InputError(
            f"{steps:,} steps of {view.num_nodes:,} nodes is over the limit of {MAX_NODE_STEPS:,} "
            "cells in a plot. Lower control.episode_steps."
        )
    recorder = _Recorder(env, lambda done: on_progress(done / (2 * steps)))
    for player in (load_controller(view.description.entry.baseline, env), controller):
        play_episodes(recorder, player, [episode])
    without, ours = (
        {name: np.array([row[name] for row in rows]) for name in rows[0]}
        for rows in (recorder.rows[:steps], recorder.rows[steps:])
    )
    return without, ours


class _Recorder(gym.Wrapper):
    """Keeps a row for every step."""

    def __init__(self, env: Any, on_step: Callable[[int], None]) -> None:
        super().__init__(env)
        self.rows: list[dict[str, Any]] = []
        self._view, self._on_step = env.unwrapped, on_step

    def step(self, action: Any) -> Any:
        obs, *_, info = result = self.env.step(action)
        newest = self._view.split_observation(obs)[1][:, 0]
        row = {name: newest[:, self._view.node_features.index(name)].copy() for name in _NODE_ROWS}
        self.rows.append(info | row | {"choice": take_snapshot(self._view).choice})
        self._on_step(len(self.rows))
        return result


def ratios_so_far(timeline: Timeline) -> dict[str, np.ndarray]:
    """EDP and its two factors against no control, from the start to each step, (steps,)."""
    energy, work = (
        _ratio(timeline[name].cumsum(), timeline[f"baseline_{name}"].cumsum())
        for name in ("energy_j", "work_gpu_s")
    )
    return {
        "edp_ratio": timeline["episode_edp_ratio"],
        "energy_per_work_ratio": _ratio(energy, work),
        "throughput_ratio": work,
    }


def draw_pair(view: Any, without: Timeline, ours: Timeline, title: str) -> Figure:
    """Draws what `record_pair` returned."""
    step_s = view.scenario.control.step_s
    times_s = step_s * np.arange(1, len(ours["energy_j"]) + 1)
    figure = Figure(figsize=(12, 7.5), layout="constrained")
    (plain, controlled), (groups, limits), (power, score) = figure.subplots(3, 2, sharex=True)
    figure.suptitle(title, parse_math=False)

    def nodes_over_time(axes: Axes, timeline: Timeline, key: str, **colours: Any) -> Any:
        cells = np.ma.masked_where(timeline["occupied"] == 0, timeline[key]).T
        extent = (0, times_s[-1], view.num_nodes, 0)
        _mark_racks(axes, view.node_rack)
        return axes.imshow(cells, aspect="auto", interpolation="nearest", extent=extent, **colours)

    for axes, timeline, label in ((plain, without, "without"), (controlled, ours, "with")):
        image = nodes_over_time(axes, timeline, "wait_share", cmap="Reds", vmin=0, vmax=1)
        figure.colorbar(image, format=PercentFormatter(1), pad=0.01)
        axes.set_title(f"Bursts {label} control: time spent waiting on the all-reduce", loc="left")

    kinds = ListedColormap(["white", CHOICE_COLOURS[RACK_GROUP], CHOICE_COLOURS[POD_GROUP]])
    image = nodes_over_time(groups, ours, "choice", cmap=kinds, vmin=-0.5, vmax=2.5)
    figure.colorbar(image, pad=0.01).set_ticks([0, 1, 2], labels=["ring", "rack", "pod"])
    groups.set_title("Regrouping: each node's micro-cluster (grey nodes are free)", loc="left")

    image = nodes_over_time(limits, ours, "limit", cmap="Purples_r", vmin=0.5, vmax=1)
    figure.colorbar(image, format=PercentFormatter(1), pad=0.01)
    limits.set_title("Power limit, as a share of the default", loc="left")

    for timeline, label, colour in ((without, "without", _WITHOUT), (ours, "with", _WITH)):
        power_kw = timeline["energy_j"] / step_s / 1000
        power.plot(times_s, power_kw, colour, lw=1, label=f"{label} control")
    if view.scenario.power.site_cap:
        power.step(times_s, ours["site_cap_w"] / 1000, _CAP, lw=1, label="the site's cap")
    power.set_title("The cluster's power, kW", loc="left")
    _draw_score(score, times_s, ratios_so_far(ours))
    for axes in (power, score):
        axes.set_xlabel("Seconds")
        axes.legend(ncols=3, frameon=False, fontsize="small", loc="upper right")
        low, high = axes.get_ylim()
        axes.set_ylim(low, high + 0.15 * (high - low))
    for axes in figure.axes:
        axes.set_title(axes.get_title("left"), loc="left", fontsize=11)
    return figure


def _draw_score(axes: Axes, times_s: np.ndarray, ratios: dict[str, np.ndarray]) -> None:
    styles = (("EDP", _WITH, 2), ("energy per work", "#b8860b", 1), ("throughput", "#444444", 1))
    axes.axhline(1, color=_WITHOUT, lw=0.8, ls=":")
    for values, (label, colour, width) in zip(ratios.values(), styles, strict=True):
        axes.plot(times_s, values, colour, lw=width, label=f"{label} {values[-1]:.3f}")
    axes.set_title("Against no control, so far (lower EDP is better)", loc="left")


def _mark_racks(axes: Axes, node_rack: np.ndarray) -> None:
    axes.set_facecolor(_FREE)
    racks, starts, counts = np.unique(node_rack, return_index=True, return_counts=True)
    if len(racks) > _LABELLED_RACKS:
        axes.set_ylabel("Node")
        axes.yaxis.set_major_locator(MaxNLocator(6, integer=True))
        return
    axes.set_ylabel("Nodes, by rack")
    axes.set_yticks(starts + counts / 2, labels=map(str, racks))
    axes.tick_params(axis="y", length=0)
    for start in starts[1:]:
        axes.axhline(start, color="black", lw=0.4, alpha=0.5)


def _ratio(ours: np.ndarray, theirs: np.ndarray) -> np.ndarray:
    return np.divide(ours, theirs, out=np.ones_like(ours), where=theirs > 0)
