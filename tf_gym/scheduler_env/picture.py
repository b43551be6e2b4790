"""Drawing an episode: its racks and its queue over time, as a picture or as text."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from tf_gym.cluster.fabric import build_fabric
from tf_gym.controllers.base import ask
from tf_gym.scheduler_env.snapshots import IDLE, PAUSE, Snapshot
from tf_gym.scheduling.dispatch_state import PRIORITIES
from tf_gym.scheduling.interface import Setup

_HOUR_S, _COLUMNS, _MOST_RACK_LINES = 3600.0, 900, 32
_COLOURS = ("#f4f4f4", "#08306b", "#2879b9", "#73b3d8", "#c8ddf0", "#d95f02")
_LABELS = ("idle", *(f"priority {level}" for level in range(PRIORITIES)), "paused")


def render(setup: Setup, snapshots: Sequence[Snapshot], render_mode: str) -> Any:
    """An episode so far, as an image of shape (height, width, 3), or its present as text."""
    if render_mode == "ansi":
        return _as_text(setup, snapshots[-1])
    canvas = FigureCanvasAgg(draw(setup, snapshots))
    canvas.draw()
    return np.array(canvas.buffer_rgba())[..., :3].copy()


def plot_episode(
    env: Any,
    controller: Any,
    episode: int,
    title: str,
    on_progress: Callable[[float], None] | None = None,
) -> tuple[Figure, dict[str, float]]:
    """Plays an episode. Returns its picture and its ratios."""
    front = env.unwrapped
    obs, _ = env.reset(options={"episode": episode})
    setup, state, over = front._episodes.draw(episode).setup, None, False
    snapshots: list[Snapshot] = []
    while not over:
        action, state = ask(controller, obs, state, not snapshots)
        obs, _, terminated, truncated, info = env.step(action)
        snapshots.append(front.snapshot())
        over = terminated or truncated
        if on_progress:
            on_progress(min(1.0, snapshots[-1].now_s / (setup.jobs["submit_s"][-1] + 1)))
    ratios = {"edp_ratio": info.pop("episode_edp_ratio")} | info
    figure = draw(setup, snapshots)
    figure.suptitle(f"{title}: EDP {ratios['edp_ratio']:.3f} of HiveD's", parse_math=False)
    return figure, ratios


def draw(setup: Setup, snapshots: Sequence[Snapshot]) -> Figure:
    """Each GPU's job above, and the GPUs that waiting jobs want below, as each step found them."""
    figure = Figure((10, 6), 96, layout="constrained")
    racks, queue = figure.subplots(2, sharex=True, height_ratios=(3, 1))
    hours = np.array([one.now_s for one in snapshots]) / _HOUR_S
    end = max(hours[-1], setup.jobs["submit_s"][-1] / _HOUR_S, 1.0)
    columns = np.linspace(0, max(hours[-1], 1e-3), _COLUMNS)
    shown = [snapshots[at] for at in np.searchsorted(hours, columns).clip(max=len(hours) - 1)]
    image = np.column_stack([one.gpu_priority for one in shown])
    style = {"cmap": ListedColormap(_COLOURS), "vmin": IDLE - 0.5, "vmax": PAUSE + 0.5}
    extent = 0, columns[-1], len(image), 0
    racks.imshow(image, aspect="auto", interpolation="nearest", extent=extent, **style)
    edges = _rack_edges(setup)
    every = -(-(len(edges) - 1) // _MOST_RACK_LINES)
    racks.hlines(edges[every:-1:every], 0, end, "black", linewidth=0.5)
    racks.set_yticks((edges[:-1] + np.diff(edges) / 2)[::every], range(0, len(edges) - 1, every))
    racks.set(ylabel="Rack (a row for each GPU)", xlim=(0, end))
    waiting = np.column_stack([one.waiting_gpus for one in shown])
    queue.stackplot(columns, waiting, colors=_COLOURS[1:-1], step="pre")
    queue.set(xlabel="Hours since the first submission", ylabel="GPUs waited for")
    handles = [Patch(color=c, label=label) for c, label in zip(_COLOURS, _LABELS, strict=True)]
    if caps := setup.caps:
        for from_s, to_s in caps.times_s[1:].reshape(-1, 2):
            if from_s <= snapshots[-1].now_s:
                queue.axvspan(from_s / _HOUR_S, to_s / _HOUR_S, color="#fdd0a2", zorder=0)
        handles.append(Patch(color="#fdd0a2", label="feed cut"))
    figure.legend(handles=handles, loc="outside lower center", ncols=len(handles), frameon=False)
    return figure


def _as_text(setup: Setup, now: Snapshot) -> str:
    letters = np.array([*"0123p."])[now.gpu_priority]
    lines = [f"Hour {now.now_s / _HOUR_S:.1f}. Each GPU shows its job's priority, p if paused."]
    for rack, gpus in enumerate(np.split(letters, _rack_edges(setup)[1:-1])):
        lines.append(f"rack {rack:<3} {''.join(gpus)}")
    for level, (jobs, gpus) in enumerate(zip(now.waiting_jobs, now.waiting_gpus, strict=True)):
        lines.append(f"priority {level}: {jobs:.0f} waiting, for {gpus:.0f} GPUs")
    return "\n".join(lines)


def _rack_edges(setup: Setup) -> np.ndarray:
    """The GPU at which each rack begins, and then their number."""
    fabric = build_fabric(setup.scenario.cluster)
    return np.r_[0, np.cumsum(np.bincount(fabric.node_rack, fabric.node_gpus))].astype(int)
