"""Partitions, qualities of service, time limits and services."""

import json

import numpy as np
import pytest

from tf_gym.importers.job_tables import write_trace
from tf_gym.importers.trace import read_trace
from tf_gym.scenario.loading import load_scenario
from tf_gym.support.errors import InputError
from tf_gym.workload.fitting import trace_jobs

pytestmark = pytest.mark.filterwarnings("error")


def read(tmp_path, text):
    (tmp_path / "jobs.txt").write_text(text)
    return read_trace(tmp_path / "jobs.txt")


@pytest.mark.parametrize(
    ("title", "cells"),
    [
        ("TimelimitRaw", ("90", "2880", "UNLIMITED", "Partition_Limit")),
        ("Timelimit", ("01:30:00", "2-00:00:00", "UNLIMITED", "Partition+")),
        ("timelimit", ("90", "2880", "4294967295", "0")),
    ],
)
def test_slurms_limits_are_minutes_or_clock_times(tmp_path, title, cells):
    rows = [f"{n}|1750000000|60|gres/gpu=1|big|high|{cell}\n" for n, cell in enumerate(cells)]
    header = f"JobID|Submit|ElapsedRaw|AllocTRES|Partition|QOS|{title}\n"
    trace = read(tmp_path, header + "".join(rows))
    np.testing.assert_equal(trace.time_limit_s, [5400, 172_800, np.nan, np.nan])
    assert (set(trace.partition), set(trace.qos)) == ({"big"}, {"high"})


@pytest.mark.parametrize("limit", [90, {"set": True, "infinite": False, "number": 90}])
def test_slurms_json_has_the_same(tmp_path, limit):
    time = {"submission": 1_750_000_000, "start": 1_750_000_000, "end": 1_750_000_060}
    job = {"job_id": 1, "partition": "big", "qos": "high", "time": time | {"limit": limit}}
    job["tres"] = {"allocated": [{"type": "gres", "name": "gpu", "count": 1}]}
    trace = read(tmp_path, json.dumps({"jobs": [job]}))
    assert (trace.partition[0], trace.qos[0], trace.time_limit_s[0]) == ("big", "high", 5400)


def test_the_new_columns_survive_writing_and_reach_the_jobs(tmp_path):
    trace = read(
        tmp_path,
        "submit_s;gpus;duration_s;Partition;QoS;Time limit (s);Service\n"
        "0;1;5;=serve;;;WAHR\n1;2;5;train;low;1:00:00;FALSCH\n2;2;5;train;low;90,5;\n",
    )
    write_trace(tmp_path / "out.csv", trace)
    again = read_trace(tmp_path / "out.csv")
    assert list(again.partition) == ["=serve", "train", "train"]
    assert list(again.qos) == ["", "low", "low"]
    jobs = trace_jobs(again, load_scenario())
    assert jobs["service"].tolist() == [True, False, False]
    np.testing.assert_equal(jobs["time_limit_s"], [np.nan, 3600, 90.5])


def test_a_service_is_yes_or_no(tmp_path):
    with pytest.raises(InputError, match="line 2: service 'chat' is neither yes nor no"):
        read(tmp_path, "submit_s,gpus,duration_s,service\n0,1,5,chat\n")


PODS = """\
name,num_gpu,gpu_milli,qos,pod_phase,creation_time,deletion_time,scheduled_time
a,1,1000,LS,Running,0,,100
b,2,1000,BE,Failed,50,900,60
c,1,1000,LS,Pending,70,,
"""


@pytest.mark.parametrize(
    "text",
    [
        PODS,
        "JobID|Submit|Start|End|AllocTRES|State\n"
        "1|1750000000|1750000100|1759999999|gres/gpu=1|RUNNING\n"
        "2|1750000050|1750000060|1750000900|gres/gpu=2|FAILED\n"
        "3|1750000050|1750000060|Unknown|gres/gpu=2|CANCELLED by 5\n",
    ],
)
def test_a_job_that_is_running_counts_up_to_the_logs_latest_time(tmp_path, text):
    assert read(tmp_path, text).duration_s.tolist() == [800, 840]


def test_services_are_marked_by_a_field_and_a_value_that_matches_nothing_is_named(cli, tmp_path):
    (tmp_path / "pods.csv").write_text(PODS)
    command = "import", "trace", tmp_path / "pods.csv", "--service"
    summary = cli(*command, "QoS=ls", "--out", tmp_path / "out.csv", "--json").json
    assert (summary["services"], summary["still_running"]) == (1, 1)
    assert read_trace(tmp_path / "out.csv").service.tolist() == [True, False]
    assert "no job's qos is 'serve'. The log has 'BE', 'LS'" in cli(*command, "qos=serve").err
    assert "Export a log that has partition" in cli(*command, "partition=serve").err
    assert "Write FIELD=VALUE" in cli(*command, "serve").err
