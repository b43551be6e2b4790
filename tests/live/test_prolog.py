"""The prolog and the epilog, with the test as Slurm."""

import pytest

from benchmarks.live.stand_in import FOUND_MW
from tf_gym.live import prolog
from tf_gym.live.limits import Bounds, Limits
from tf_gym.replays import limits as plans

POLICY = """
[[rules]]
qos = "urgent"
[[rules]]
tenant = "lab"
min_gpus = 16
limit_w = 250
[[rules]]
partition = "batch"
limit_w = 300
[[rules]]
tenant = "greedy"
limit_w = 395
"""
FOUND = [FOUND_MW] * 2


@pytest.fixture
def slurm(records, tmp_path, monkeypatch, cli):
    """Runs a command for a job, of which squeue prints `line`. Returns the limits and the log."""
    (squeue := tmp_path / "squeue").touch(0o755)
    squeue.write_text('#!/bin/sh\necho "$LINE"\n')
    (tmp_path / "policy.toml").write_text(POLICY)
    monkeypatch.chdir(tmp_path)

    def run(*words, job="7", gpus="0", line="", **more):
        env = {"PATH": str(tmp_path), "LINE": line, "SLURM_CONF": f"{tmp_path}/slurm.conf"}
        env |= {"SLURMD_NODENAME": "n2", "SLURM_JOB_ID": job, "SLURM_JOB_GPUS": gpus}
        with monkeypatch.context() as patch:
            for name, value in (env | {f"SLURM_{k}": v for k, v in more.items()}).items():
                patch.setenv(name, value)
            result = cli(*words, "--state-dir", tmp_path)
        assert result.code == 0
        return records["limit_mw"].tolist(), result.err

    return run


def line(job="7", name="7", nodes=1, tres="cpu=8", account="(null)", user="u", part="p", qos="n"):
    return f"{job}|{name}|N/A|N/A|{nodes}|{tres}|{account}|{user}|{part}|{qos}|"


@pytest.mark.parametrize(
    ("told", "limit_mw"),
    [
        ({"part": "batch"}, 300_000),
        ({"part": "batch", "qos": "urgent"}, FOUND_MW),
        ({"account": "lab", "tres": "cpu=8,gres/gpu=16"}, 250_000),
        ({"user": "lab", "nodes": 16}, 250_000),
        ({"account": "lab", "nodes": 15}, FOUND_MW),
        ({"account": "greedy"}, FOUND_MW),
    ],
)
def test_a_job_gets_its_rules_limit_and_never_more_than_was_found(slurm, told, limit_mw):
    assert slurm("prolog", "--policy", "policy.toml", line=line(**told))[0] == [limit_mw, FOUND_MW]
    assert slurm("epilog")[0] == FOUND


def test_an_epilog_restores_only_its_own_job_and_a_missed_one_is_made_up_for(slurm, cli, tmp_path):
    for job in "01":
        slurm("prolog", "--policy", "policy.toml", job=job, gpus=job, JOB_PARTITION="batch")
    assert slurm("epilog", job="1", gpus="")[0] == [300_000, FOUND_MW]
    assert slurm("prolog", "--policy", "policy.toml", line=line())[0] == FOUND
    slurm("prolog", "--policy", "policy.toml", "--min-limit-w", 320, JOB_PARTITION="batch")
    assert slurm("epilog", job="8")[0] == [320_000, FOUND_MW]
    assert "restored: 1" in cli("agent", "--restore", "--state-dir", tmp_path).out


@pytest.mark.parametrize("text", [None, "[[rules]\n", "[[rules]]\nlimit_w = 0.7\n"])
def test_a_missing_or_broken_policy_fails_nothing_and_leaves_no_old_limit(slurm, tmp_path, text):
    slurm("prolog", "--policy", "policy.toml", job="6", JOB_PARTITION="batch")
    if text:
        (tmp_path / "bad.toml").write_text(text)
    limits, log = slurm("prolog", "--policy", "bad.toml", line=line(part="batch"))
    assert limits == FOUND
    assert "bad.toml" in log


@pytest.mark.parametrize(
    ("gres", "limited"),
    [
        (None, 1),
        ("Name=gpu File=/dev/nvidia[0-1]", 1),
        ("AutoDetect=nvml  # finds them", 0),
        ("AutoDetect=nvml\nNodeName=n[1-3] AutoDetect=off Name=gpu File=/dev/nvidia[0-1]", 1),
        ("NodeName=n1 Name=gpu File=/dev/nvidia0\nNodeName=n2 Name=gpu File=/dev/nvidia1", 0),
    ],
)
def test_slurms_number_leads_to_the_jobs_own_gpu(slurm, records, tmp_path, gres, limited):
    records["minor_shift"] = 1  # NVML's first GPU is /dev/nvidia1.
    if gres:
        (tmp_path / "gres.conf").write_text(gres)
    limits, _ = slurm("prolog", "--policy", "policy.toml", line=line(part="batch"))
    assert limits.index(300_000) == limited
    assert "no whole GPU" in slurm("prolog", "--policy", "policy.toml", gpus="5")[1]


@pytest.mark.parametrize(("delimiter", "encoding"), [(",", "utf-8"), (";", "utf-16")])
def test_a_plan_finds_an_arrays_task_by_the_name_that_sacct_gave_it(
    slurm, tmp_path, delimiter, encoding
):
    assert prolog.PLAN_VERSION == plans.FORMAT_VERSION
    rows = [",".join(plans.PLAN_COLUMNS), "1,recorded,tuned,90_3,n2,210,lab"]
    rows += [f"1,recorded,power-only,{row},lab" for row in ("90_3,n1,220", "90_3,n2,230")]
    (tmp_path / "plan.csv").write_text("\r\n".join(rows).replace(",", delimiter), encoding)
    plan, tasks = ("prolog", "--plan", "plan.csv"), f"{line('90', '90_4')}\n{line('93', '90_3')}"
    assert slurm(*plan, job="93", line=tasks)[0][0] == 230_000
    assert slurm(*plan, job="90", line=tasks)[0] == FOUND
    array = {"ARRAY_JOB_ID": "90", "ARRAY_TASK_ID": "3"}
    assert slurm(*plan, "--controller", "tuned", job="93", **array)[0][0] == 210_000
    assert "power-only, tuned" in slurm(*plan, "--controller", "mine")[1]


def test_limits_return_whichever_of_the_agent_and_the_epilog_is_first(slurm, gpus, tmp_path):
    for is_agent_first in False, True:
        slurm("prolog", "--policy", "policy.toml", JOB_PARTITION="batch")
        agent = Limits(gpus, tmp_path, Bounds(200), pytest.fail)
        agent.hold({"a": 240})
        if is_agent_first:
            agent.restore()
            assert gpus.limit_mw("a") == 300_000
        slurm("epilog")
        agent.restore()
        assert gpus.limit_mw("a") == FOUND_MW


def test_a_dry_run_names_the_limit_and_needs_no_gpu(slurm, monkeypatch):
    monkeypatch.setattr("tf_gym.live.gpus.Nvml", pytest.fail)
    words = "prolog", "--policy", "policy.toml", "--dry-run"
    limits, told = slurm(*words, gpus="", line=line(part="batch"))
    assert (limits, "would be limited to 300 W." in told) == (FOUND, True)
    assert "would be left alone" in slurm(*words, line=line())[1]
