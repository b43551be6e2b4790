"""What a node reports beyond Thunderfield-v0's features, and how pictures show it."""

import numpy as np
import pytest

from tests.sim.helpers import CALM
from tests.site.helpers import make, newest, play
from tf_gym import load_scenario
from tf_gym.envs.simulation import episodes_of
from tf_gym.sim.state import World


def test_lag_age_and_cost_by_hand(two_gpus, engine):
    env = two_gpus(engine=engine)
    env.reset(seed=0)
    # At 300 W the first job does 0.75 s of work a step, and its twin 1.
    steps = play(env, env.build_action(power=[0, 1]), 40)
    assert steps[3]["lag"] == pytest.approx([(4 - 3) / 10, 0])
    assert steps[19]["lag"] == pytest.approx([(20 - 15) / 15, 0])
    assert steps[19]["worst_lag"] == pytest.approx([1 / 3, 1 / 3])
    assert steps[19]["job_age"] == pytest.approx([15 / 75, 20 / 80])
    assert [step["cost"] for step in steps] == pytest.approx([1 - 1.1 * 0.75] * 40)
    assert steps[-1]["worst_job_slowdown"] == pytest.approx(4 / 3)


def test_a_site_that_cannot_estimate_lag_reads_none_and_is_still_judged(two_gpus):
    env = two_gpus(lag_known=False)
    env.reset(seed=0)
    last = play(env, env.build_action(power=0), 30)[-1]
    assert not np.any([last[name] for name in ("lag", "worst_lag")])
    assert last["job_age"].all()
    assert last["worst_job_slowdown"] == pytest.approx(4 / 3)


def test_each_node_tells_of_its_lead_job_and_its_guest(engine):
    env = make("contended", placement="tiresias", engine=engine)
    env.reset(options={"episode": 0})
    last = play(env, env.build_action(power=-1, traffic_class=-0.5), 30)[-1]
    jobs, guests = env.jobs(), 0
    lags = [
        (job.baseline_work_gpu_s - job.work_gpu_s) / max(job.work_gpu_s, 10 * job.gpus)
        for job in jobs
    ]
    for node, owners in enumerate(env.gpu_owners()):
        ranked = sorted(
            (len(job.nodes) == 1, -(owners == job.job_id).sum(), job.job_id, index)
            for index, job in enumerate(jobs)
            if node in job.nodes
        )
        lead, guest = ([rank[-1] for rank in ranked] + [-1, -1])[:2]
        assert last["job_index"][node] == lead
        expected = [0 if index < 0 else lags[index] for index in (lead, guest)]
        assert [last["lag"][node], last["guest_lag"][node]] == pytest.approx(expected, abs=1e-6)
        log_weight = 0 if lead < 0 else 2 if len(jobs[lead].nodes) > 1 else 4
        assert last["traffic_class"][node] == pytest.approx(log_weight / 6)
        guests += guest >= 0
    assert guests


def test_a_stages_slack_is_how_much_sooner_it_finishes():
    env = make(load_scenario("llm", {"disturbances": CALM}))
    told = newest(env, env.reset(options={"episode": 0})[0])
    w = World(episodes_of(env).world(0))
    for job in w.job[: w.head["jobs"]]:
        slots = w.slot[job["first_slot"] :][: job["nodes"]]
        expected = 1 - slots["pace_s"] / slots["pace_s"].max()
        assert told["stage_slack"][slots["node"]] == pytest.approx(expected, abs=1e-6)
    assert told["stage_slack"].max() > 0.01


def test_rows_hold_the_new_features_scaled(two_gpus):
    plain = two_gpus({0: 600})
    env = make(plain.scenario, observations="rows")
    rows = dict(zip(env.row_features, env.reset(seed=0)[0].T, strict=True))
    assert rows["site_cap"] == pytest.approx([(0.75 - 1) / 0.2] * 2)
    assert rows["backstop"] == pytest.approx([(0.75 - 1) / 0.25] * 2, abs=1e-3)


def test_a_moved_job_keeps_its_id_work_and_age(restless, engine):
    env, moves = make(restless, placement="compacting", engine=engine), 0
    action = env.build_action(power=0)
    for episode in range(0, 256 * 32, 256):
        env.reset(options={"episode": episode})
        for _ in range(40):
            before = {job.job_id: job for job in env.jobs()}
            told = newest(env, env.step(action)[0])
            for index, job in enumerate(env.jobs()):
                old = before.get(job.job_id)
                if old and old.nodes != job.nodes and old.work_gpu_s > 2 * job.gpus:
                    moves += 1
                    assert 0 <= job.work_gpu_s - old.work_gpu_s < 1.5 * job.gpus
                    assert job.baseline_work_gpu_s >= old.baseline_work_gpu_s
                    assert job.energy_j > old.energy_j
                    work_s = job.work_gpu_s / job.gpus
                    ages = told["job_age"][told["job_index"] == index]
                    assert ages == pytest.approx(work_s / (work_s + 60))
    assert moves


def test_the_text_view_sets_a_draw_beside_its_own_steps_cap(restless, tmp_path):
    (tmp_path / "caps.csv").write_text("time_s,cap_w\n0,38000\n1,24000\n")
    cap = {"power": {"site_cap": tmp_path / "caps.csv"}}
    env = make(load_scenario(restless, cap), render_mode="ansi")
    env.reset(options={"episode": 0})
    draw_w = env.step(env.noop_action())[4]["site_power_w"]
    assert f"site {draw_w / 1000:.0f} kW, cap 38 kW, next cap 24 kW" in env.render()
    assert "class 16, lag +0%" in env.render()


def test_the_picture_marks_a_job_that_is_over_its_budget(two_gpus):
    env = two_gpus()
    env.render_mode, red = "rgb_array", []
    env.reset(seed=0)
    for power in 1, -1:
        play(env, env.build_action(power=power), 10)
        red.append((env.render() == (0xB3, 0x14, 0x0A)).all(-1).sum())
    assert red[1] > red[0]
