import multiprocessing
import os
import sys
import time

import pytest
import torch
import torch.distributed as dist

HANG_S = 120


def run_rank(work, rank, world_size, store):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
    torch.set_num_threads(1)
    dist.init_process_group("gloo", store.as_uri(), rank=rank, world_size=world_size)
    work(rank)
    dist.barrier()


@pytest.fixture
def on_ranks(tmp_path):
    """Runs `work(rank)` in one process a rank, over loopback, and fails if any fails or hangs."""
    # A fork server imports torch once, and carries none of the test session's threads.
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["torch._dynamo", "tf_gym.runtime", "pytest"])

    def run(world_size, work):
        ranks = [
            context.Process(target=run_rank, args=(work, rank, world_size, tmp_path / "store"))
            for rank in range(world_size)
        ]
        for process in ranks:
            process.start()
        deadline = time.monotonic() + HANG_S
        for process in ranks:
            process.join(max(0, deadline - time.monotonic()))
        codes = [process.exitcode for process in ranks]
        for process in ranks:
            process.kill()
        assert codes == [0] * world_size, "None is a hang; see the captured stderr for the rest"

    return run
