import re
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tf_gym.runtime import MicroClusterState
from tf_gym.runtime.partition import by_label, parse_partition
from tf_gym.runtime.plan import make_plan


def test_groups_of_two_and_three_nodes_cut_a_bucket_at_halves_and_thirds():
    plan = make_plan(((0, 1), (2, 3, 4)), by_label(range(5)), by_label([0] * 5))
    assert plan.units == 12
    assert plan.levels == (
        [],
        [((0, 1), 0, 12), ((2, 3, 4), 0, 12)],
        [((0, 2), 0, 4), ((0, 3), 4, 6), ((1, 3), 6, 8), ((1, 4), 8, 12)],
    )


@given(st.lists(st.tuples(*[st.integers(0, 2)] * 2, st.integers(0, 1)), min_size=1, max_size=12))
def test_any_plan_gives_each_rank_its_replicas_sum_in_every_unit(labels):
    groups, nodes, replicas = map(by_label, zip(*labels, strict=True))
    plan = make_plan(groups, nodes, replicas)
    values = np.outer(2 ** np.arange(len(labels)), np.ones(plan.units, int))
    rings = [ring for level in plan.levels for ring in level]
    for add, (members, start, stop) in [*((1, r) for r in rings), *((0, r) for r in rings[::-1])]:
        chunks = np.split(np.arange(start, stop), len(members))
        for owner, chunk in zip(members, chunks, strict=True):
            at = np.ix_(members, chunk)
            result = values[at].sum(axis=0) if add else values[owner, chunk]
            # A reduce-scatter leaves rubbish with all but the owner.
            values[at] = -1 if add else result
            values[owner, chunk] = result
    for ranks in replicas:
        assert (values[list(ranks)] == sum(2**rank for rank in ranks)).all()


def test_spelling_does_not_matter():
    assert parse_partition([np.array([3, 1]), range(0, 3, 2)], 4) == ((0, 2), (1, 3))


@pytest.mark.parametrize(
    ("groups", "cause"),
    [
        ([[0], [2]], "omits ranks [1]"),
        ([[0, 1], [1, 2]], "repeats ranks [1]"),
        ([[0, 0, 1]], "omits ranks [2] and repeats ranks [0]"),
        ([[-1, 0, 1, 2, 3]], "unknown ranks [-1, 3]"),
        ([[0, 1, 2], []], "empty group"),
        ([], "omits ranks [0, 1, 2]"),
        ([0, 1, 2], "lists of whole ranks"),
        ([[0, 1.0, 2]], "lists of whole ranks"),
        (None, "lists of whole ranks"),
    ],
)
def test_a_bad_partition_names_its_fault(groups, cause):
    with pytest.raises(ValueError, match=re.escape(cause)):
        parse_partition(groups, 3)


def test_a_state_needs_a_process_group():
    with pytest.raises(RuntimeError, match="init_process_group"):
        MicroClusterState([[0]])


def test_the_hook_loads_without_the_simulator():
    check = "import sys, tf_gym.runtime; assert not {'numba', 'tf_gym.sim'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", check], check=True)
