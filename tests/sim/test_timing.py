import pytest

from tf_gym.sim.timing import bucket_count, flat_allreduce_s, iteration_s, nic_share, ring_s


def test_a_ring_of_four_moves_one_and_a_half_times_its_message_in_six_hops():
    assert ring_s(4, 1e9, 12.5e9, 1e-3) == pytest.approx(0.12 + 0.006)
    assert ring_s(1, 1e9, 12.5e9, 1e-3) == 0


def test_buckets_round_up():
    assert [bucket_count(size, 25) for size in (1, 25, 26, 100)] == [1, 1, 2, 4]


def test_a_job_reaches_the_nics_beside_its_gpus():
    assert [nic_share(gpus, 8, 4) for gpus in (1, 2, 3, 8)] == [0.25, 0.25, 0.5, 1]
    assert nic_share(1, 8, 1) == 1


def test_the_slower_stage_sets_the_burst_and_the_other_the_fill():
    # A 100 MB bucket: 1.75 × 0.1 / 175 s inside a node, and 1.0 × 0.1 / 10 s between two.
    assert flat_allreduce_s(1e8, 5, 2, 8, 10e9, 175e9, 0, 0) == pytest.approx((0.05, 0.001))


@pytest.mark.parametrize(
    ("burst_s", "buckets", "expected_s"),
    [
        (2.0, 1, 5.0),  # One bucket is ready only at the end.
        (0.4, 4, 3.1),  # All but the last bucket hide behind the backward pass.
        (4.0, 4, 5.5),  # The first is ready after 1 s forward and 0.5 s backward.
    ],
)
def test_communication_overlaps_the_backward_pass(burst_s, buckets, expected_s):
    assert iteration_s(3.0, burst_s, 0.01, buckets) == pytest.approx(expected_s + 0.01)
