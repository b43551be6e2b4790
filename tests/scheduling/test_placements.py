import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.scheduling.helpers import assert_sound, job_lists, table, uneven_racks
from tf_gym.cluster.fabric import build_fabric
from tf_gym.scenario.loading import load_scenario
from tf_gym.scenario.models import MODELS
from tf_gym.scheduling.cells import HELD, mark, new_cells
from tf_gym.scheduling.history import place_timeline
from tf_gym.scheduling.placements import (
    BUDDY,
    FEWEST_NODES,
    LOWEST_NUMBERED,
    allocate,
    placement_rules,
)
from tf_gym.scheduling.queueing import queue_timeline
from tf_gym.workload.runs import PIECE


def placed(rule, gpus, free):
    """{node: GPUs} on `small`: 2 pods of 2 racks of 2 nodes, each with `free` of its 8 GPUs."""
    cells = new_cells(build_fabric(load_scenario("small").cluster))
    mark(cells, np.array([(node, 255 >> n) for node, n in enumerate(free)], PIECE), HELD)
    return {node: mask.bit_count() for node, mask in allocate(cells, rule, gpus).tolist()}


@pytest.mark.parametrize(
    ("rule", "gpus", "free", "expected"),
    [
        (LOWEST_NUMBERED, 8, [1, 0, 3, 8, 8, 8, 8, 8], {0: 1, 2: 3, 3: 4}),
        (FEWEST_NODES, 3, [1, 8, 4, 3, 8, 8, 8, 8], {3: 3}),
        (FEWEST_NODES, 18, [1, 8, 4, 2, 7, 0, 0, 8], {1: 8, 3: 2, 7: 8}),
        # A cell that is already split, before a whole one.
        (BUDDY, 2, [8, 8, 8, 8, 8, 8, 4, 8], {6: 2}),
        (BUDDY, 8, [8, 8, 8, 8, 8, 0, 8, 8], {4: 8}),
        (BUDDY, 16, [8, 8, 8, 8, 8, 0, 8, 8], {6: 8, 7: 8}),
        (BUDDY, 32, [8, 8, 8, 7, 8, 8, 8, 8], {4: 8, 5: 8, 6: 8, 7: 8}),
        # No whole cell: the fewest cells, as close together as they can be.
        (BUDDY, 32, [8, 8, 8, 0, 8, 0, 8, 8], {0: 8, 1: 8, 6: 8, 7: 8}),
        (BUDDY, 16, [8, 7, 7, 7, 8, 0, 0, 8], {4: 8, 7: 8}),
        (BUDDY, 8, [6, 0, 1, 0, 0, 0, 4, 4], {6: 4, 7: 4}),
    ],
)
def test_placements_worked_by_hand(rule, gpus, free, expected):
    assert placed(rule, gpus, free) == expected


def test_tiresias_packs_only_skewed_models():
    models = np.array([list(MODELS).index(name) for name in ("vgg16", "resnet50")])
    rules = placement_rules("tiresias", models, load_scenario())
    assert rules.tolist() == [FEWEST_NODES, LOWEST_NUMBERED]


def test_a_job_that_does_not_fit_is_never_placed():
    with pytest.raises(RuntimeError, match="cannot be placed"):
        placed(BUDDY, 9, [1] * 8)


@given(uneven_racks, st.sampled_from(["tiresias", "hived", "whole-nodes"]), st.data())
def test_no_gpu_is_given_twice_on_any_cluster(racks, placement, data):
    scheduling = {"queue_thresholds_gpu_s": [50, 300]}
    scenario = load_scenario({"cluster": {"racks": racks}, "scheduling": scheduling})
    fabric = build_fabric(scenario.cluster)
    jobs = table(scenario, data.draw(job_lists(fabric.gpus)))
    timeline = queue_timeline(jobs, fabric.gpus, scenario.scheduling)
    assert_sound(place_timeline(jobs, timeline, scenario, placement), fabric)
    run_s = np.bincount(timeline.job, timeline.stop_s - timeline.start_s)
    assert run_s == pytest.approx(jobs["duration_s"])
