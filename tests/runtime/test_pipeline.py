import threading

import pytest
import torch

from tf_gym.runtime.pipeline import Pipeline


def test_three_buckets_are_in_three_stages_at_once():
    together = threading.Barrier(3, timeout=30)

    def stage(values):
        # Bucket b starts at b and gains one a stage, so it reads 2 in stage 2 - b.
        if values.item() == 2:
            together.wait()
        values += 1

    pipeline = Pipeline(3)
    futures = [pipeline.submit(torch.tensor([bucket]), [stage] * 3) for bucket in range(3)]
    assert [future.wait().item() for future in futures] == [3, 4, 5]


def test_after_a_failure_no_stage_runs_and_every_bucket_reports_it():
    calls = []

    def stage(values):
        calls.append(values.item())
        raise RuntimeError("peer gone")

    pipeline = Pipeline(2)
    for future in [pipeline.submit(torch.tensor([bucket]), [stage] * 2) for bucket in range(3)]:
        with pytest.raises(RuntimeError, match="peer gone"):
            future.wait()
    assert calls == [0]
