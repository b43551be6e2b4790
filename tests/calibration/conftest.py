import pytest


@pytest.fixture
def nccl_log():
    """Writes the text of a log whose all-reduces take `time_s(size_bytes)`."""

    def text(nodes, gpus, time_s, sizes=(2**24, 2**27, 2**30), root="-1", gpu="GPU"):
        ranks = nodes * gpus
        lines = ["# nThread 1 nGpus 1", "# Using devices"]
        lines += [
            f"#  Rank {r:2} Group  0 Pid 7 on node{r // gpus} device  {r % gpus} [0x07] {gpu}"
            for r in range(ranks)
        ]
        for size in sizes:
            algbw = size / time_s(size) / 1e9
            half = f"{time_s(size) * 1e6:9.1f} {algbw:7.2f} {algbw * 2 * (1 - 1 / ranks):7.2f} 0"
            lines.append(f"{size:12} {size // 4:12} float sum {root} {half} {half}")
        return "\n".join(lines) + "\n"

    return text
