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


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("Rank", "", "lists 0 ranks"),
        ("Rank  3", "", "lists 7 ranks"),
        ("Rank  7", "", "lists 7 ranks"),
        ("node1 device  0", "node0 device  4", "3 to 5 GPUs a node"),
        ("7 Group  0", "7 Group  1", "NCCL_TESTS_SPLIT"),
        ("sum", "none", "No all-reduce times"),
    ],
)
def test_refusals_name_the_cause(read, log, old, new, message):
    with pytest.raises(InputError, match=message):
        read(log().replace(old, new))


def test_public_logs(data_dir):
    ten = read_logs([data_dir / "nccl/h100/nccl_N10_G8.log"])
    assert len(ten) == 10
    assert ten[0] == pytest.approx((10, 8, 2**25, 798.52e-6, "NVIDIA H100 80GB HBM3"))
    with pytest.warns(UserWarning, match="Left out .*allgather"):
        old = read_logs(sorted((data_dir / "nccl/a100").glob("*.log")))
    assert len(old) == 32
    assert old[-1] == pytest.approx((1, 8, 2**33, 63896e-6, "A100-SXM4-40GB"))
