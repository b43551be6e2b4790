import re

import pytest

from tf_gym.importers.nccl import Timing, read_logs
from tf_gym.support.errors import InputError

SIZES = (10**7, 10**8, 10**9)
EXPECTED = [pytest.approx(Timing(2, 4, size, size / 1e10, "GPU")) for size in SIZES]
DEBUG = "node0:71:90 [0] NCCL INFO Channel 00/02 : 0 1 2 3"


@pytest.fixture
def log(nccl_log):
    return lambda **options: nccl_log(2, 4, lambda size: size / 1e10, SIZES, **options)


@pytest.fixture
def read(tmp_path):
    def run(text):
        (tmp_path / "run.log").write_text(text)
        return read_logs([tmp_path / "run.log"])

    return run


@pytest.mark.parametrize("root", ["-1", ""])
@pytest.mark.parametrize(
    "prefix", ["", " 0: ", "[1,0]<stdout>:", "node0: ", "2025-03-01T10:00:00.123Z ", "\x1b[0m"]
)
def test_layouts_and_launcher_prefixes(read, log, prefix, root):
    assert read("".join(prefix + line for line in log(root=root).splitlines(True))) == EXPECTED


@pytest.mark.parametrize("prefix", ["", "0: "])
@pytest.mark.parametrize("gap", ["", " "])
def test_debug_lines_between_and_inside_rows(read, log, gap, prefix):
    text = log().replace("sum -1", f"sum -1{gap}{DEBUG}\n{prefix}{DEBUG}\n{prefix}")
    assert read(text.replace("# Using", f"{DEBUG}\n# Using")) == EXPECTED


def test_other_collectives_are_passed_over_named_or_not(read, log):
    scatter = log()
    for size in SIZES:
        scatter = scatter.replace(f" {size // 4} float", f" {size // 32} float")
    named = "# Collective test starting: sendrecv_perf\n" + log()
    others = [log().replace("sum", "none"), log(root="0"), scatter, named]
    assert read("".join([*others, log(), *others])) == EXPECTED


def test_a_row_cut_short_by_a_killed_job_is_dropped(read, log):
    assert read(log() + "  4000000000 1000000000 float sum -1 40") == EXPECTED
    assert read(log() + "  4000 1000 float sum -1 1e+99 0.00 0.00 0") == EXPECTED


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("Rank", "", "lists 0 ranks"),
        ("Rank  3", "", "lists 7 ranks"),
        ("Rank  7", "", "lists 7 ranks"),
        ("node1 device  0", "node0 device  4", "3 to 5 GPUs a node"),
        ("7 Group  0", "7 Group  1", "NCCL_TESTS_SPLIT"),
        (" 0\n", " 3\n", "#wrong is above 0"),
        ("17.50 0 ", "17.50 1e+06 ", "#wrong is above 0"),
        ("# Using devices", "# size type cputime algbw busbw\n", "with -C 1"),
        ("100000.0", "9.5", "with -C 1"),
        ("# nThread", '{"version": 1}', "JSON, as nccl-tests writes with -J"),
        ("node1 device  3 [0x07]", "node0 device  0 [0x07]", "device numbers repeat on node0"),
        ("sum", "none", "No all-reduce times"),
    ],
)
def test_refusals_name_the_cause(read, log, old, new, message):
    with pytest.raises(InputError, match=message):
        read(log().replace(old, new))


@pytest.mark.parametrize(
    "tag",
    [
        "[1,0]<stdout>:",
        "[prterun-n0-77@1,0]<stdout>: ",
        "0: ",
        "[0] ",
        "Mon Jun 2 10:00:07 2025<stdout>:",
    ],
)
@pytest.mark.parametrize("gap", ["", "\n"])
def test_a_tag_before_each_part_of_a_row(read, log, tag, gap):
    text = "".join(tag + line for line in log().splitlines(True))
    later = gap + tag.replace(":07", ":08")
    assert read(re.sub(r"(sum -1|17\.50 0)(?= )", lambda part: part[1] + later, text)) == EXPECTED


def test_rounding_errors_pass_and_a_failed_check_does_not(read, log):
    assert read(log(root="").replace("17.50 0", "17.50 5e-07")) == EXPECTED
    assert read(log().replace("17.50 0", "17.50 N/A") + "# Out of bounds values : 0 OK") == EXPECTED
    with pytest.raises(InputError, match="wrong sums"):
        read(log() + "# Out of bounds values : 2 FAILED\n")


def test_nodes_that_share_a_name_are_told_apart_by_their_devices(read, log):
    with pytest.warns(UserWarning, match="taken as 2 nodes of 4 GPUs"):
        assert read(log().replace("node1", "node0")) == EXPECTED


def test_ranks_that_each_see_one_gpu_are_told_apart_by_its_bus(read, log):
    with pytest.warns(UserWarning, match="4 ranks are taken as one node's"):
        assert read(re.sub(r"device  (\d) \[0x07\]", r"device  0 [0:1\1:0]", log())) == EXPECTED


def test_gpus_may_share_a_bus_number_where_hosts_have_their_own_names(read, log):
    alike = re.sub(r"device  \d", "device  0", log())
    assert read(alike) == EXPECTED
    for unclear in alike.replace("node1", "node0"), alike.replace("0x07", "0000:07:00"):
        with pytest.raises(InputError, match="device numbers repeat"):
            read(unclear)
    grace = re.sub(r"\[0x07\].*", "[0x01] NVIDIA GH200 96GB", alike.replace("node1", "node0"))
    assert {timing[:2] for timing in read(grace)} == {(1, 8)}


@pytest.mark.parametrize("nodes", [2, 18])
def test_nvlink_between_nodes_is_no_nic(read, nodes):
    def log(busbw):
        ranks = [f"# Rank {n} Pid 1 on t{n // 4} device {n % 4} [0x01] X" for n in range(4 * nodes)]
        algbw = busbw / (2 - 2 / len(ranks))
        row = f"{2**32} {2**30} float sum -1 {2**32 / algbw / 1e3:.1f} {algbw:.2f} {busbw} 0"
        return "\n".join([*ranks, row])

    # Four NICs of 800 Gb/s carry 400 GB/s.
    assert read(log(390))[0][:2] == (nodes, 4)
    with pytest.raises(InputError, match="NVLink spans its nodes"):
        read(log(700))


def test_too_many_times_are_refused(read, log):
    with pytest.raises(InputError, match="limit of 2,000"):
        read(log() * 667)


def test_public_logs(data_dir):
    ten = read_logs([data_dir / "nccl/h100/nccl_N10_G8.log"])
    assert len(ten) == 10
    assert ten[0] == pytest.approx((10, 8, 2**25, 798.52e-6, "NVIDIA H100 80GB HBM3"))
    with pytest.warns(UserWarning, match="Left out .*allgather"):
        old = read_logs(sorted((data_dir / "nccl/a100").glob("*.log")))
    assert len(old) == 32
    assert old[-1] == pytest.approx((1, 8, 2**33, 63896e-6, "A100-SXM4-40GB"))
