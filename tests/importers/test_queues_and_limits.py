"""Partitions, qualities of service, time limits and services."""

import json

import numpy as np
import pytest

from tf_gym.importers.trace import read_trace, write_trace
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
