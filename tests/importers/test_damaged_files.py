"""Whatever happens to a file, reading it ends in a sound result or an InputError."""

import json
import math
from contextlib import suppress
from functools import partial

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tf_gym.importers import cells
from tf_gym.importers.cap_schedule import read_cap_schedule
from tf_gym.importers.hostlist import MAX_HOSTS, expand
from tf_gym.importers.job_tables import write_trace
from tf_gym.importers.nccl import read_logs
from tf_gym.importers.sweeps import read_sweep
from tf_gym.importers.telemetry import read_telemetry
from tf_gym.importers.topology import read_topology
from tf_gym.importers.trace import read_trace
from tf_gym.scenario.loading import load_scenario, parse_assignments
from tf_gym.support.errors import InputError

pytestmark = pytest.mark.filterwarnings("error", "ignore::UserWarning")

DAY = "2025-01-31T10:00:0"
SACCT_JOB = {
    "job_id": 1,
    "time": {"submission": 5, "start": {"number": 6}, "end": 9},
    "tres": {"allocated": [{"type": "gres", "name": "gpu", "count": 2}]},
}
ATTEMPT = {"start_time": DAY + "1", "end_time": DAY + "5", "detail": [{"ip": "m", "gpus": [0]}]}
PIECES = [bytes([byte]) for byte in b"\n\r\t ,;|\"'#=[]{}.-:/\\09eW\0\xff"] + [
    text.encode()
    for text in ("nan", "inf", "1e308", "9" * 30, "null", "[N/A]", "²", "٣", "\ufeff", "\\ud800")
]
EDITS = st.lists(
    st.tuples(st.integers(0, 10_000), st.integers(0, 6), st.sampled_from([b"", *PIECES])),
    min_size=1,
    max_size=4,
)


def check_trace(path, columns=None):
    trace = read_trace(path, columns)
    assert (trace.submit_s[0], (np.diff(trace.submit_s) >= 0).all()) == (0, True)
    assert ((trace.gpus >= 1) & (trace.duration_s > 0) & np.isfinite(trace.duration_s)).all()
    write_trace(path, trace)
    try:
        assert list(read_trace(path).duration_s) == list(trace.duration_s)
    except InputError as error:
        pytest.fail(f"our own file was refused: {error}")


def check_telemetry(path, columns=None):
    log = read_telemetry([path], columns)
    assert 1 <= log.gpus <= len(log.power_w) == len(log.utilisation)
    assert ((log.power_w > 0) & (log.power_w <= 5000)).all()
    assert not ((log.utilisation < 0) | (log.utilisation > 100)).any()


def check_topology(path):
    hosts = [host for rack in read_topology(path).racks for host in rack["hosts"]]
    assert 0 < len(hosts) == len(set(hosts))


def check_scenario(path):
    assert load_scenario(path).cluster.gpus > 0


def check_assignment(path):
    text = path.read_text(encoding="utf-8", errors="replace")
    assert load_scenario(overrides=parse_assignments([text])).cluster.gpus > 0


def check_nccl(path):
    for timing in read_logs([path]):
        assert timing.nodes * timing.gpus_per_node > 1
        assert 0 < timing.time_s < math.inf


def check_sweep(path):
    sweep = read_sweep(path)
    assert len(set(sweep.limit_w)) >= 3
    assert np.isfinite(np.log([sweep.limit_w, sweep.time, sweep.power_w])).all()


def check_caps(path):
    times_s, caps_w = read_cap_schedule(path, 1000)
    assert np.isfinite([times_s, caps_w]).all()
    assert (times_s[0] >= 0, (np.diff(times_s) > 0).all(), caps_w.min() >= 1000) == (True,) * 3


def check_runs(path):
    pytest.importorskip("pyarrow")
    from tf_gym.companions.pareto.measurements import read_measurements

    runs = read_measurements(path)
    assert np.isfinite(np.log(np.c_[runs.settings, runs.runtime_s, runs.power_w])).all()


def metric(name, value, time=""):
    return f'DCGM_FI_{name}{{gpu="0",UUID="GPU-1",GPU_I_ID="2"}} {value} {time}\n'


RANKS = "".join(
    f"# Rank {r} Group 0 Pid 1 on n{r // 2} device {r % 2} [0x07] A\n" for r in range(4)
)
SERIES = {"metric": {"__name__": "DCGM_FI_DEV_POWER_USAGE"}, "values": [[5, "70.5"], [9, "71"]]}
SAMPLES = {
    "resized": (
        check_trace,
        "JobID|User|Submit|Start|End|ElapsedRaw|AllocTRES|State\n"
        f"1.0|u|{DAY}0|{DAY}1 CET|{DAY}4|3|gres/shard=2,node=2|RESIZING\n"
        f"1.0|u|{DAY}4|{DAY}1 CET|{DAY}9|8|gres/gpu:1g.5gb=1|FAILED\n"
        f"1.1||{DAY}5|{DAY}5|{DAY}6|1|gres/gpu=1|FAILED\n",
    ),
    "fixed width": (
        check_trace,
        f"JobID {'Submit':>19} Elapsed AllocGRES\n----- {'-' * 19} ------- ---------\n"
        f"    1 {DAY}0   01:00     gpu:2\n",
    ),
    "pods": (
        check_trace,
        "name,num_gpu,gpu_milli,creation_time,deletion_time,scheduled_time\n"
        + "p,1,50,0,9,2\n" * 2,
    ),
    "trace columns": (
        partial(check_trace, columns=["submit_s", "gpus", "duration_s"]),
        "a,b,c\n0,1,5\n2,2,7\n",
    ),
    "telemetry columns": (partial(check_telemetry, columns=["sm", "pwr"]), "a;b\n5;70,5\n0;61\n"),
    "smi dmon": (check_telemetry, "# gpu pwr sm\n# Idx W %\n0 70 5\n1 - -\n"),
    "rocm-smi": (check_telemetry, "device,Average Graphics Package Power (W)\ncard0,70.0\n"),
    "timestamps": (
        check_telemetry,
        "# TYPE DCGM_FI_DEV_POWER_USAGE gauge\n"
        + metric("DEV_POWER_USAGE", 70.5, 1000)
        + metric("PROF_SM_ACTIVE", 0.5, 1000)
        + metric("DEV_GPU_UTIL", 0),
    ),
    "Prometheus": (check_telemetry, json.dumps({"data": {"result": [SERIES]}})),
    "aggregated": (check_topology, "BlockName=b Nodes=n1\nAggregatedBlock=b Nodes=n1 BlockSize=2"),
    "YAML tree": (
        check_topology,
        "- topology: t\n  tree:\n    switches:\n    - switch: s\n      nodes: n[1-2]\n",
    ),
    "YAML block": (
        check_topology,
        "- {topology: t, block: {block_sizes: [1, 2], blocks: [{block: b, nodes: [n, m]}]}}",
    ),
    "hosts": (check_topology, "host,pod,rack\na,1,r\nb[1-2],2,r\n"),
    "assignment": (check_assignment, 'workload.models_by_size.1."gpt-1.3b"=1'),
    "nccl": (check_nccl, RANKS + "0: 4000 1000 float sum -1 0: 2.0 2.00 3.00 0 2.0 2.00 3.00 0\n"),
    "sweep": (check_sweep, "limit,time,power_w,ok\n300,1,290,1\n200,1.2,190,1\n100,2,99,1\n"),
    "caps": (check_caps, "time_s,cap_w\n0,9000\n30.5,7500.5 W\n10,8000\n"),
    "runs": (check_runs, "job,nodes,time,power_w,state\na,1,9,[5 6],ok\na,1,5,[7],FAILED\n"),
    "ours": (check_trace, "submit_s,gpus,duration_s,idle_gpus,start_s\n0,2,1.5,1,3\n9,1,20,,\n"),
    "dates": (check_trace, "timestamp;num_gpus;duration\n31/01/2025 2:05 PM +01:00;1;1:00:00\n"),
    "sacct": (check_trace, f"JobID|Start|End|AllocTRES\n1|{DAY}0|{DAY}9|gres/gpu:a=2,cpu=1\n"),
    "sacct JSON": (check_trace, json.dumps({"jobs": [SACCT_JOB]})),
    "Philly JSON": (
        check_trace,
        json.dumps([{"jobid": "a", "submitted_time": DAY + "0", "attempts": [ATTEMPT]}]),
    ),
    "nvidia-smi": (check_telemetry, "index, utilization.gpu, power.draw\n0, 5 %, 70.25 W\n1, 0, 9"),
    "no header": (check_telemetry, f"{DAY}0, 0, 70.25 W\n{DAY}5, 1, 71.50 W\n"),
    "dmon": (check_telemetry, "#Entity GPUTL POWER\nID W\nGPU 0 5 70.250\nGPU 1 0 N/A\n"),
    "exporter": (check_telemetry, 'DCGM_FI_DEV_POWER_USAGE{gpu="0"} 70.25\n' * 2),
    "tree": (check_topology, "SwitchName=s1 Nodes=n[1-2,05]\nSwitchName=r Switches=s[1]\n"),
    "block": (check_topology, "BlockName=b Nodes=n[1-2]\nBlockSizes=2,4\n"),
    "scenario": (check_scenario, '[Cluster]\nracks = [{nodes = 2}]\n[workload]\ntrace = "~/a"\n'),
}


@pytest.mark.parametrize("kind", SAMPLES)
def test_damage_never_ends_in_a_traceback(tmp_path, kind):
    check, text = SAMPLES[kind]
    path = tmp_path / "file.toml"
    path.write_text(text)
    check(path)

    @settings(max_examples=60)
    @given(EDITS)
    def damage(edits):
        data = text.encode()
        for place, length, piece in edits:
            at = place % (len(data) + 1)
            data = data[:at] + piece + data[at + length :]
        path.write_bytes(data)
        with suppress(InputError):
            check(path)

    damage()


@pytest.mark.parametrize(
    "kind", ["ours", "exporter", "tree", "scenario", "nccl", "sweep", "runs", "caps"]
)
def test_any_bytes_end_in_a_result_or_a_refusal(tmp_path, kind):
    starts = [b"", b"\x1f\x8b\x08", b"BZh9", b"\xfd7zXZ\0", b"\x28\xb5\x2f\xfd", b"\xff\xfe", b'{"']

    @settings(max_examples=60)
    @given(st.sampled_from(starts), st.binary(max_size=200) | st.text().map(str.encode))
    def feed(start, rest):
        (tmp_path / "file.toml").write_bytes(start + rest)
        with suppress(InputError):
            SAMPLES[kind][0](tmp_path / "file.toml")

    feed()


WORDS = [*"0123456789-+.,:/ TZe[]n", "2025", "31", "Jan", "pm", "CET", "٣", "²", "9" * 20, "days "]
CELLS = st.lists(st.sampled_from(WORDS), min_size=1, max_size=20).map("".join)


@settings(max_examples=300)
@given(CELLS)
def test_a_cell_is_a_finite_number_or_a_value_error(cell):
    for parse in (cells.parse_number, cells.parse_date, partial(cells.parse_duration, slurm=True)):
        with suppress(ValueError):
            assert math.isfinite(parse(cell))


@settings(max_examples=200)
@given(CELLS)
def test_a_host_list_expands_to_plain_names_or_is_refused(text):
    with suppress(InputError):
        hosts = expand(text)
        assert len(hosts) <= MAX_HOSTS
        assert not set("".join(hosts)) & set("[], ")
