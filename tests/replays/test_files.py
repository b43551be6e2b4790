"""The plan, and how a replay's files are checked and written."""

import csv
import re
from pathlib import Path

import numpy as np
import pytest

import tf_gym

HOUR = {"gpus": 2, "duration_s": 3600}


def test_the_plan_holds_each_jobs_mean_limit_on_each_host(replay_jobs, paper_site, tmp_path):
    class Later:
        """From 100 s on, asks for the floor of 200 W on the first host."""

        def __init__(self, env):
            self.env = env

        def predict(self, obs, state, **_):
            power = np.array([1 if self.env.simulator.now_s < 100 else -1, 1])
            return self.env.build_action(power=power), state

    paper_site["control"] = {"levers": "power", "limit_slew_per_s": 1, "limit_delay_s": 0}
    jobs = [{"gpus": 4, "duration_s": 200, "job_id": name} for name in "xy"]
    plan = tmp_path / "plan.csv"
    replay_jobs(jobs, paper_site, controllers={"later": Later}, guesses=False, plan_out=plan)
    # Job x has 400 W for 100 s, and then 200 W for 150 s.
    assert plan.read_text().splitlines() == [
        "format_version,scheduler,controller,job_id,host,limit_w,tenant",
        "1,fifo,later,x,a,280,",
        "1,fifo,later,y,b,400,",
    ]


def test_names_stay_text_in_every_table(cli, tmp_path):
    names = ["=1+1", "x\n1,fifo,cap-200,8,a,111", "\x1b]0;title\x07"]
    with (tmp_path / "trace.csv").open("w", newline="") as file:
        rows = [(name, name, 0, 1, 60) for name in names]
        csv.writer(file).writerows([("job_id", "tenant", "submit_s", "gpus", "duration_s"), *rows])
    files = [f"--{name}-out={tmp_path / name}.csv" for name in ("jobs", "plan")]
    options = "--schedulers=fifo", "--controllers=static", "--caps=200", "--no-guesses"
    printed = cli("replay", "--trace", tmp_path / "trace.csv", *options, *files).out
    assert "What to do" in printed
    assert not re.search("\x1b|^1,fifo", printed, re.MULTILINE)
    for name in "jobs", "plan":
        lines = (tmp_path / f"{name}.csv").read_text().splitlines()
        assert [row["job_id"] for row in csv.DictReader(lines)][-3:] == [
            "'=1+1",
            r"x\n1,fifo,cap-200,8,a,111",
            r"\x1b]0;title\x07",
        ]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"report": "old.html"}, "already exists"),
        ({"plan_out": "old.html"}, "already exists"),
        ({"report": "report.pdf"}, "End the name in .html"),
        ({"plan_out": "plan.xlsx"}, "End the name in .csv"),
        ({"plan_out": "one.csv", "jobs_out": "./one.csv"}, "share a file"),
        ({"report": "old.html/report.html"}, "no folder"),
        ({"policy_out": "rules.csv"}, "End the name in .toml"),
        ({"power_out": "old.html"}, "already exists"),
        ({"plan_out": "."}, "is a folder"),
        ({"report": "report.html", "caps": []}, "has none"),
    ],
)
def test_files_are_checked_before_any_work(tmp_path, monkeypatch, options, words):
    monkeypatch.chdir(tmp_path)
    Path("old.html").write_text("mine")
    with pytest.raises(ValueError, match=words):
        tf_gym.replay(["fifo"], ["static"], on_progress=pytest.fail, **{"caps": [200]} | options)
    assert [(path.name, path.read_text()) for path in Path().iterdir()] == [("old.html", "mine")]


def test_a_file_that_appears_meanwhile_is_kept_and_stops_no_other(
    replay_jobs, paper_site, tmp_path
):
    files = {"jobs_out": tmp_path / "jobs.csv", "plan_out": tmp_path / "plan.csv"}

    def intrude(share):
        files["jobs_out"].write_text("mine")

    with pytest.raises(ValueError, match="appeared during the replay"):
        replay_jobs([HOUR], paper_site, caps=[200], guesses=False, on_progress=intrude, **files)
    assert (files["jobs_out"].read_text(), files["plan_out"].exists()) == ("mine", True)
