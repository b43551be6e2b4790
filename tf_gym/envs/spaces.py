"""The spaces of a compiled task under each keyword, and the check of an action."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from tf_gym.cluster.fabric import build_fabric
from tf_gym.ids.description import Description, task_of
from tf_gym.ids.registry import entry_of
from tf_gym.scenario.scenario import Scenario
from tf_gym.support.errors import InputError
from tf_gym.tasks import graph as graphs
from tf_gym.tasks.frames import Layout
from tf_gym.tasks.keywords import Keywords
from tf_gym.tasks.task import Task

_FLOAT32 = np.dtype(np.float32)


def describe_cluster(
    env: str | None,
    scenarios: Sequence[Scenario],
    keywords: Keywords,
    placement: Any = None,
    split: str | None = None,
) -> Description:
    """The description of an environment whose id has a compiled task."""
    task, nodes = task_of(env), scenarios[0].cluster.nodes
    observations = _OBSERVATION_SPACES[keywords.observations](task, scenarios[0])
    actions: spaces.Space = spaces.Box(-1, 1, (nodes * task.NODE_ACTIONS,))
    if keywords.actions == "discrete":
        actions = spaces.MultiDiscrete(np.repeat(task.DISCRETE_SIZES, nodes))
    return Description(
        entry_of(env).id, keywords, tuple(scenarios), placement, split, observations, actions
    )


def under_keywords(description: Description, keywords: Keywords) -> Description:
    """What an environment would be with other keywords."""
    return describe_cluster(description.id, description.scenarios, keywords)


def _flat_space(task: Task, scenario: Scenario) -> spaces.Box:
    layout = layout_of(task, scenario)
    bounds = np.empty((2, layout.size), np.float32)
    names = task.CLUSTER_FEATURES, task.NODE_FEATURES
    for part, features in zip(layout.split(bounds), names, strict=True):
        ranges = [task.FEATURE_RANGES.get(name, (0, 1)) for name in features]
        part[0], part[1] = np.transpose(ranges)
    return spaces.Box(*bounds)


def _row_space(task: Task, scenario: Scenario) -> spaces.Box:
    high = np.full((scenario.cluster.nodes, len(task.ROW_FEATURES)), task.ROW_BOUND, np.float32)
    low = -high
    low[:, -3:], high[:, -3:] = (0, 0, -1), scenario.cluster.nodes
    return spaces.Box(low, high)


def _graph_space(task: Task, scenario: Scenario) -> spaces.Dict:
    sizes, bound = graph_sizes(scenario), graphs.BOUND
    parts: dict[str, Any] = {
        "cluster": spaces.Box(-bound, bound, (len(graphs.GRAPH_FEATURES["cluster"]),))
    }
    for kind, size in sizes._asdict().items():
        parts[kind] = spaces.Box(-bound, bound, (size, len(graphs.GRAPH_FEATURES[kind])))
        parts[f"{kind}_mask"] = spaces.Box(0, 1, (size,), np.bool_)
    for kind, target in ("slot", sizes.node), ("use", sizes.link):
        ends = np.repeat([[sizes.job], [target]], getattr(sizes, kind), axis=1)
        parts[f"{kind}_index"] = spaces.Box(0, np.maximum(ends - 1, 1), dtype=np.int64)
    for name in "job_id", "job_launch":
        parts[name] = spaces.Box(0, 2**62, (sizes.job,), np.int64)
    parts["node_place"] = spaces.Box(-1, sizes.node, (sizes.node, 3), np.int64)
    return spaces.Dict(parts)


_OBSERVATION_SPACES = {"flat": _flat_space, "rows": _row_space, "graph": _graph_space}


def layout_of(task: Task, scenario: Scenario) -> Layout:
    """The shape of a task's flat observation."""
    widths = len(task.CLUSTER_FEATURES), len(task.NODE_FEATURES)
    return Layout(scenario.cluster.nodes, scenario.control.stack, *widths)


def graph_sizes(scenario: Scenario) -> graphs.Sizes:
    """The rows of a graph observation's arrays."""
    fabric = build_fabric(scenario.cluster)
    return graphs.sizes_for(fabric.nodes, len(fabric.cable_bytes_per_s), fabric.gpus)


def is_ready(action: Any, box_shape: tuple[int, ...] | None) -> bool:
    """Whether the kernel can take an action as it is. It clips, and finds NaN faster than NumPy."""
    return (
        type(action) is np.ndarray
        and action.dtype is _FLOAT32
        and action.shape == box_shape
        and action.flags.carray
    )


def checked_action(action: Any, space: Any, *envs: int) -> np.ndarray:
    """An action as contiguous float32, clipped to a Box, or an error if it cannot be one.

    With a number of environments, it is an action in `space` for each.
    """
    shape, discrete = envs + space.shape, space.dtype.kind == "i"
    try:
        values = np.asarray(action)
        whole = values.dtype.kind in "iu"
        if not (discrete and whole) and values.dtype != np.float32:
            values = values.astype(np.float64, casting="same_kind")
    except (TypeError, ValueError):
        raise InputError(f"The action must be an array of numbers of shape {shape}.") from None
    if values.shape != shape:
        form = "four values a node, or five with a class, flat"
        if discrete:
            form = "under actions='discrete', the nodes' groupings, powers and any classes"
        raise InputError(
            f"The action has shape {values.shape}, but must have {shape}: {form}. "
            "env.unwrapped.build_action builds one."
        )
    if discrete:
        # Without its sign, a negative choice is too large.
        if not whole or np.count_nonzero(values.astype(np.uint64) >= space.nvec):
            raise InputError(
                "Under actions='discrete' the action holds integers: groupings from 0 to 2, then "
                "power levels and any classes from 0 to 3. For logits and power targets, use "
                "actions='nodes'."
            )
        return np.ascontiguousarray(values, np.float32)
    if not np.isfinite(values).all():
        raise not_finite()
    return np.ascontiguousarray(values.clip(-1, 1), np.float32)


def not_finite() -> InputError:
    """Builds the error for an action that holds NaN or infinity."""
    return InputError(
        "The action holds NaN or infinity, so the step was not taken. Check the policy's "
        "output; any finite value is accepted and clipped to [-1, 1]."
    )
