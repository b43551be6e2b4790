import re
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tf_gym.runtime import MicroClusterState
from tf_gym.runtime.partition import Piece, parse_partition, pieces, split_points


def test_groups_of_two_and_three_cut_a_bucket_at_halves_and_thirds():
    assert pieces(((0, 1), (2, 3, 4)), 12) == [
        Piece(0, 4, (0, 2)),
        Piece(4, 6, (0, 3)),
        Piece(6, 8, (1, 3)),
        Piece(8, 12, (1, 4)),
    ]


@given(st.lists(st.integers(1, 9), min_size=1, max_size=5), st.integers(0, 200))
def test_pieces_tile_the_bucket_inside_their_owners_ranges(sizes, length):
    ranks = iter(range(sum(sizes)))
    partition = tuple(tuple(next(ranks) for _ in range(size)) for size in sizes)
    found = pieces(partition, length)
    assert [i for piece in found for i in range(piece.start, piece.stop)] == list(range(length))
    for piece in found:
        for group, owner in zip(partition, piece.owners, strict=True):
            bounds, member = split_points(length, len(group)), group.index(owner)
            assert bounds[member] <= piece.start < piece.stop <= bounds[member + 1]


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
