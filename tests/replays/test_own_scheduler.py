"""`tf_gym.Scheduler` and `tf_gym.replay`."""

import pandas as pd
import pytest

import tf_gym


class InOrder(tf_gym.Scheduler):
    def decide(self, cluster):
        for job in cluster.waiting:
            if job.gpus > cluster.free.gpus.sum():
                break
            cluster.start(job)


class Turns(tf_gym.Scheduler):
    """One job at a time, for 100 s each."""

    def decide(self, cluster):
        for job in cluster.running:
            assert cluster.ran_s(job) % 100 == 0
            cluster.preempt(job)
        if cluster.waiting:
            cluster.start(cluster.waiting[0], {7: cluster.waiting[0].gpus})
        return cluster.now_s + 100


@pytest.fixture
def trace(tmp_path):
    (tmp_path / "jobs.csv").write_text("job_id,submit_s,gpus,duration_s\na,0,2,250\nb,0,4,200\n")
    return tmp_path / "jobs.csv"


def test_a_scheduler_that_restates_fifo_gives_its_rows():
    table = tf_gym.replay(["fifo", InOrder], ["all-rack"], scenario="small", jobs=30, guesses=False)
    ours, theirs = (
        rows.drop(columns="scheduler").reset_index(drop=True)
        for _, rows in table.groupby("scheduler")
    )
    assert ours.controller.tolist() == ["static", "all-rack", "power-only"]
    pd.testing.assert_frame_equal(ours, theirs)


def test_preemption_and_waking_by_hand(trace):
    jobs = tf_gym.replay({"turns": Turns}, scenario="small", trace=trace, nominal=True).attrs[
        "per_job"
    ]
    assert jobs[["job_id", "end_s", "preemptions"]].to_numpy().tolist() == [
        ["a", 450, 2],
        ["b", 400, 1],
    ]


@pytest.mark.parametrize(
    ("decide", "words"),
    [
        (lambda self, cluster: None, "leaves job 0 waiting"),
        (lambda self, cluster: cluster.now_s + 60, "leaves job 0 waiting"),
        (lambda self, cluster: cluster.now_s, "Return a later time"),
        (
            lambda self, cluster: cluster.preempt(cluster.waiting[1]),
            "preempt job 1, which is not running",
        ),
        (lambda self, cluster: cluster.start(cluster.waiting[0], {0: 1}), "Job 0 .* 1 GPUs in all"),
        (lambda self, cluster: cluster.start("a"), "start 'a'"),
    ],
)
def test_a_schedulers_mistake_is_explained(trace, decide, words):
    with pytest.raises(ValueError, match=words):
        tf_gym.replay(
            type("Mine", (tf_gym.Scheduler,), {"decide": decide}), trace=trace, nominal=True
        )


@pytest.mark.parametrize(("period_s", "nominal"), [(10, False), (29, False), (1e-6, True)])
def test_a_queue_that_makes_no_progress_is_stopped(trace, period_s, nominal):
    class Restless(tf_gym.Scheduler):
        def decide(self, cluster):
            for job in cluster.running:
                cluster.preempt(job)
            for job in cluster.waiting:
                cluster.start(job)
            return cluster.now_s + period_s

    with pytest.raises(ValueError, match="makes no progress"):
        tf_gym.replay(Restless, ["static"], trace=trace, nominal=nominal, guesses=False)


def test_ctrl_c_keeps_the_finished_rows(cli, trace, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    code = "import tf_gym\nclass Late(tf_gym.Scheduler):\n def decide(*_): raise KeyboardInterrupt"
    (tmp_path / "interrupted.py").write_text(code)
    options = ("--trace", trace, "--nominal", "--jobs-out", "out.csv")
    result = cli("replay", "--schedulers", "fifo,interrupted:Late", *options)
    assert (result.code, "fifo" in result.out) == (130, True)
    assert pd.read_csv("out.csv").job_id.tolist() == ["a", "b"]
