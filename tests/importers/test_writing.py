"""What we write reads back, or is refused before anything is touched."""

import dataclasses
import gzip
import os
import re

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from tf_gym.importers.job_tables import write_trace
from tf_gym.importers.trace import read_trace
from tf_gym.support.errors import InputError
from tf_gym.support.files import write_text

# Readers strip the blanks round a cell, so no name starts or ends in one.
NAMES = st.text(st.characters(codec="utf-8"), max_size=12).map(str.strip)


@pytest.fixture
def trace(tmp_path):
    (tmp_path / "in.csv").write_text("submit_s,gpus,duration_s\n0,2,30\n5,1,40\n")
    return read_trace(tmp_path / "in.csv")


@settings(max_examples=60)
@given(name=NAMES)
@example(name="lab\rone")
@example(name="Total")
@example(name="a\x1b[2Jb\\u001b")
@example(name="'sum")
def test_any_name_reads_back(trace, tmp_path, name):
    names = np.array([name, "b"], object)
    write_trace(tmp_path / "out.csv", dataclasses.replace(trace, job_id=names, tenant=names))
    back = read_trace(tmp_path / "out.csv")
    assert list(back.job_id) == list(back.tenant) == [name, "b"]
    assert not re.search("[\0-\t\x0b-\x1f]", (tmp_path / "out.csv").read_text("utf-8"))


@pytest.mark.parametrize("suffix", ["gz", "bz2", "xz", "zst"])
def test_a_packed_name_gets_a_packed_file(trace, tmp_path, suffix):
    path = tmp_path / f"out.csv.{suffix}"
    write_trace(path, trace)
    assert not path.read_bytes().startswith(b"job_id")
    assert list(read_trace(path).duration_s) == [30, 40]


def test_workload_writes_gzip_that_others_read(cli, tmp_path):
    assert cli("workload", "--jobs", 7, "--out", tmp_path / "jobs.csv.gz").code == 0
    assert len(gzip.decompress((tmp_path / "jobs.csv.gz").read_bytes()).splitlines()) == 8


@pytest.mark.parametrize("command", [("workload", "--out"), ("replay", "--jobs-out")])
@pytest.mark.parametrize("name", ["jobs.parquet", "jobs.XLSX", "jobs.json.gz", "jobs.csv.GZ"])
def test_a_name_of_another_format_is_refused(cli, tmp_path, command, name):
    result = cli(*command, tmp_path / name)
    assert (result.code, result.out, list(tmp_path.iterdir())) == (2, "", [])
    assert "End the name in .csv" in result.err


def test_a_pipe_is_never_replaced(cli, tmp_path):
    pipe = tmp_path / "site.toml"
    os.mkfifo(pipe)
    (tmp_path / "topology.conf").write_text("SwitchName=s Nodes=n1\n")
    assert "is a pipe" in cli("workload", "--out", pipe).err
    assert "is a pipe" in cli("import", "topology", tmp_path / "topology.conf", "--into", pipe).err
    with pytest.raises(InputError, match="is a pipe"):
        write_text(pipe, "text")
    assert pipe.is_fifo()
