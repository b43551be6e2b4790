"""The meter, and the shortcuts that long replays take."""

import numpy as np
import pytest

from tf_gym.cli import replay_tables
from tf_gym.controllers.loading import load_controller
from tf_gym.envs.replayed import ReplayedCluster
from tf_gym.replays import shortcuts
from tf_gym.replays.replanning import Replanner
from tf_gym.scenario.loading import load_scenario
from tf_gym.sim.simulator import Simulator, hand_placed

AVERAGED = {"control": {"engine": "averaged"}}
SPREAD = ("gpt2", {0: 4, 4: 4, 8: 4}), ("bert-large", {0: 4, 5: 4}), ("gpt2", {1: 8, 9: 8})


@pytest.mark.parametrize("engine", ["exact", "averaged"])
@pytest.mark.parametrize("jobs", [SPREAD, [("gpt2", {0: 8}), ("gpt2", {1: 1})]])
def test_the_meter_agrees_with_reading_the_totals_at_every_step(engine, jobs):
    settings = {"control": {"engine": engine}, "disturbances": {"stragglers": {"share": 0.3}}}
    metered, stepped = (Simulator(load_scenario(settings), metered=on) for on in (True, False))
    window, used_j = hand_placed(*jobs), [0.0]
    window.runs["active_share"] = 0.6
    metered.start(window)
    stepped.start(window)
    for until_s in (0.4, 17.0, 300.7, 1101.5):
        metered.advance(until_s)
    for step in range(1, 1102):
        stepped.advance(step)
        used_j.append(stepped.totals["energy_j"])
    chart, step_w, firsts = metered.power_chart(), np.diff(used_j), np.arange(0, 1101, 4)
    assert chart.edges_s.tolist() == [*firsts, 1101]
    assert np.ptp(step_w) > 1000
    assert chart.peak_w == pytest.approx(np.maximum.reduceat(step_w, firsts), rel=1e-4)
    assert chart.mean_w * np.diff(chart.edges_s) == pytest.approx(
        np.add.reduceat(step_w, firsts), rel=1e-4
    )


def test_an_exchange_keeps_the_links_sums_and_reaches_the_same_rates(paper_site):
    scenario = load_scenario(AVERAGED | {"disturbances": paper_site["disturbances"]})
    warm, cold = Simulator(scenario), Simulator(scenario)
    late = hand_placed(("gpt2", {2: 8, 6: 8}))
    late.runs["job_id"] = 9
    for simulator in warm, cold:
        simulator.start(hand_placed(*SPREAD))
        simulator.advance(30)
    warm.exchange([0], late.runs, late.pieces)
    cold.stop(0)
    cold.start(late)
    for simulator in warm, cold:
        simulator.advance(60)
    assert warm.jobs["rate"] == pytest.approx(cold.jobs["rate"], rel=5e-3)
    w, uses = warm.world, warm.world.head["uses"]
    loads = np.bincount(w.use["link"][:uses], w.use_crowd["load"][:uses], len(w.link))
    assert w.link_crowd["load"] == pytest.approx(loads, abs=1)


def test_a_mended_plan_serves_a_new_job_as_a_fresh_one_does():
    live = ReplayedCluster(load_scenario(AVERAGED))
    live.simulator.start(hand_placed(*SPREAD))
    mender, obs = Replanner(live), live.observe()
    before = mender.predict(obs)[0].reshape(-1, 4)
    late = hand_placed(("gpt-1.3b", {16: 1, 20: 1, 24: 1}))
    late.runs["job_id"] = 9
    live.simulator.start(late)
    after, fresh = (
        one.predict(obs)[0].reshape(-1, 4) for one in (mender, load_controller("tuned", live))
    )
    assert after[:16, :3].tolist() == before[:16, :3].tolist()
    assert before[16, 3] == 1 > after[16:, 3].min()
    assert after[16:] == pytest.approx(fresh[16:], abs=0.13)


def test_sampling_the_disturbances_keeps_a_long_jobs_time(replay_jobs):
    jobs = [{"gpus": 40, "duration_s": 180_000, "model": "gpt2"}] * 2
    quick, full = (replay_jobs(jobs, AVERAGED, shortcuts=taken) for taken in (True, False))
    assert ("every 9 s" in quick.attrs["notes"][0], full.attrs["notes"]) == (True, [])
    assert 1.05 * 180_000 < full.mean_jct_s.iloc[0] != quick.mean_jct_s.iloc[0]
    assert quick.mean_jct_s.iloc[0] == pytest.approx(full.mean_jct_s.iloc[0], rel=0.01)


def test_the_engine_is_switched_only_if_none_was_named(replay_jobs, monkeypatch):
    jobs = [{"gpus": 16, "duration_s": 10}]
    assert replay_jobs(jobs, "small").attrs["engine"] == "exact"
    monkeypatch.setattr(shortcuts, "_LONGEST_EXACT_RUN_S", 0)
    with pytest.warns(UserWarning, match="averaged one is used"):
        switched = replay_jobs(jobs, "small")
    assert switched.equals(replay_jobs(jobs, "small", engine="averaged"))
    assert not switched.equals(replay_jobs(jobs, "small", engine="exact"))


def test_a_range_from_some_of_the_jobs_is_scaled_to_all(replay_jobs, paper_site, monkeypatch):
    monkeypatch.setattr(shortcuts, "MOST_RANGE_JOBS", 2)
    jobs = [{"gpus": 1, "duration_s": 3600, "submit_s": 9000 * index} for index in range(6)]
    table = replay_jobs(jobs, paper_site, caps=[200])
    assert "from the 2 jobs" in table.attrs["notes"][0]
    found = table.loc["cap-200", ["kwh_saved_low", "kwh_saved", "kwh_saved_high"]].tolist()
    assert found == pytest.approx([-0.15, 0.3, 0.93])


def test_a_long_replay_prints_each_row_as_it_finishes(cli, monkeypatch):
    monkeypatch.setattr(replay_tables, "LONG_S", 0)
    options = "--jobs", 2, "--schedulers", "fifo", "--controllers", "static", "--caps", 200
    result = cli("replay", "--scenario", "small", "--json", *options)
    assert result.err.count("Finished cap-200 under fifo") == 1
    assert "Replaying: 100%" in result.err
