import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.companions.powerflow import MeteredMachines
from tests.scheduling.helpers import assert_sound, job_lists, one_rack, run, runs_of, table
from tests.sim.helpers import CALM
from tf_gym.cluster.fabric import build_fabric
from tf_gym.companions.colocation import PROFILE_S
from tf_gym.companions.gpu_use import load_sharing
from tf_gym.envs.replayed import ReplayedCluster
from tf_gym.replays.machines import SimulatedMachines
from tf_gym.replays.schedulers import SCHEDULERS
from tf_gym.scenario.loading import load_scenario
from tf_gym.scheduling.fairness import dominant_share_fairness
from tf_gym.scheduling.interface import Setup, play

MIXED = {"racks": [{"nodes": 2, "gpu": g} for g in ("k80", "v100", "p100")], "gpus_per_node": 2}


def v100s(gpus, **scheduling):
    cluster = {"racks": [{"nodes": 1}], "gpus_per_node": gpus, "gpu": "v100"}
    return load_scenario({"cluster": cluster, "disturbances": CALM, "scheduling": scheduling})


def simulate(name, scenario, jobs):
    setup = Setup(scenario, jobs)
    scheduler = SCHEDULERS[name](setup)
    machines = SimulatedMachines(setup, ReplayedCluster(scenario, 0, scheduler.jobs_per_gpu))
    return play(scheduler, machines), scheduler, machines


@pytest.fixture
def like(monkeypatch):
    """Makes every job share like one of Gavel's, with uses and a slowdown chosen by hand."""

    def choose(measured, predicted, slowdown):
        real = load_sharing()
        values = {"measured_use": measured, "predicted_use": predicted, "slowdown": slowdown}
        fake = real._replace(**{k: np.full_like(getattr(real, k), v) for k, v in values.items()})
        monkeypatch.setattr("tf_gym.companions.colocation.load_sharing", lambda: fake)

    return choose


@pytest.mark.parametrize("name", ["slot", "drf"])
@settings(max_examples=30)
@given(rows=job_lists(12))
def test_no_gpu_is_given_twice(name, rows):
    scenario = load_scenario({"cluster": MIXED})
    assert_sound(run(name, scenario, table(scenario, rows)), build_fabric(scenario.cluster))


def test_a_job_gets_the_fastest_type_that_holds_it_whole():
    scenario = load_scenario({"cluster": MIXED})
    history = run("slot", scenario, table(scenario, [(0, 2, 9), (0, 4, 9), (0, 5, 9)]))
    assert [list(place) for *_, place in runs_of(history)] == [[2], [4, 5], [0, 1, 3]]


def test_a_pair_runs_at_the_measured_slowdown_until_one_ends(like):
    like(measured=0.6, predicted=0.6, slowdown=1.25)
    scenario = v100s(1)
    jobs = table(scenario, [(0, 1, 100), (0, 1, 300)])
    jobs["demand_w"] = 100
    history, scheduler, machines = simulate("predictive", scenario, jobs)
    assert history.timeline.stop_s == pytest.approx([125, 325])
    assert machines.job_energy_j.sum() == pytest.approx(100 * 325)
    assert scheduler.figures()["gpu_utilisation"] == pytest.approx((125 + 0.6 * 200) / 325)


@pytest.mark.parametrize(("predicted", "slowdown"), [(0.9, 1.25), (0.6, np.nan)])
def test_jobs_predicted_to_be_heavy_or_too_large_for_memory_take_turns(like, predicted, slowdown):
    like(0.6, predicted, slowdown)
    history, *_ = simulate("predictive", v100s(1), table(v100s(1), [(0, 1, 100), (0, 1, 300)]))
    assert history.timeline.stop_s == pytest.approx([100, 400])


def test_reactive_shares_only_after_measuring_and_pays_to_move(like):
    like(measured=0.6, predicted=2, slowdown=1.25)
    history, *_ = simulate("reactive", v100s(2), table(v100s(2), [(0, 1, 1000)] * 3))
    assert history.timeline.job.tolist() == [0, 1, 1, 2]
    assert history.timeline.start_s == pytest.approx([0, 0, PROFILE_S, PROFILE_S])
    paired_s = PROFILE_S + 1.25 * (1000 - PROFILE_S)
    assert history.timeline.stop_s[[0, 2]] == pytest.approx([paired_s, paired_s + 30])


@pytest.mark.parametrize("name", ["reactive", "predictive"])
def test_at_most_two_single_gpu_jobs_share_a_gpu(name, like):
    like(0.5, 0.5, 1.1)
    rng, scenario = np.random.default_rng(1), load_scenario({"cluster": MIXED})
    rows = [(i, rng.choice([1, 1, 1, 2]), rng.integers(100, 400)) for i in range(80)]
    jobs = table(scenario, rows)
    runs, most = runs_of(simulate(name, scenario, jobs)[0]), 0
    for _, now_s, _, place in runs:
        here = [
            job
            for job, start_s, stop_s, other in runs
            if start_s <= now_s < stop_s and any(other.get(n, 0) & place[n] for n in place)
        ]
        assert len(here) <= 1 or (jobs["gpus"][here] == 1).all()
        most = max(most, len(here))
    assert most == 2


def test_drf_serves_the_poorer_tenant_first_and_is_measured_as_fairer():
    scenario = one_rack(1, 4)
    jobs = table(scenario, [(0, 1, 100, 0)] * 8 + [(0, 1, 100, 1)] * 8)
    fabric = build_fabric(scenario.cluster)
    fair, in_order = (run(name, scenario, jobs) for name in ("drf", "fifo"))
    assert jobs["tenant"][fair.timeline.job].tolist() == [0, 1] * 8
    assert dominant_share_fairness(fair, fabric, 1) == 1
    # For half of the time, one of two tenants holds everything while the other waits.
    assert dominant_share_fairness(in_order, fabric, 1) == pytest.approx(0.75)


def test_the_dominant_share_is_of_the_scarcer_type():
    racks = [{"nodes": 1, "gpus_per_node": 1, "gpu": "v100"}, {"nodes": 1, "gpu": "k80"}]
    scenario = load_scenario({"cluster": {"racks": racks, "gpus_per_node": 4}})
    jobs = table(scenario, [(0, 1, 100, 0)] * 4 + [(0, 1, 100, 1)] * 4)
    assert jobs["tenant"][run("drf", scenario, jobs).timeline.job[:5]].tolist() == [0, 1, 1, 1, 1]


@settings(max_examples=15)
@given(
    rows=job_lists(12),
    budget=st.floats(0.35, 1),
    burst=st.sampled_from([{}, {"burst_power_ratio": 1.2}]),
    cluster=st.sampled_from([MIXED, {"racks": [{"nodes": 2}] * 2, "gpus_per_node": 3}]),
)
def test_powerflow_never_passes_its_budget(rows, budget, burst, cluster):
    sections = {"cluster": cluster, "power": burst, "scheduling": {"power_budget_share": budget}}
    scenario = load_scenario(sections)
    setup = Setup(scenario, table(scenario, rows))
    machines = MeteredMachines(setup, period_s=2.0)
    play(SCHEDULERS["powerflow"](setup), machines)
    assert 0 < machines.peak_share <= budget + 1e-9
    assert max(machines.left_gpu_s) < 1e-3


def test_powerflow_grows_a_job_when_it_can_and_limits_it_when_it_must():
    def finish(budget, active_share=1):
        scenario = v100s(4, power_budget_share=budget)
        jobs = table(scenario, [(0, 2, 1000)])
        jobs["model"], jobs["active_share"] = 0, active_share
        ((_, _, stop_s, place),) = runs_of(simulate("powerflow", scenario, jobs)[0])
        return place[0].bit_count(), stop_s

    assert finish(1.0) == (4, pytest.approx(500, rel=0.02))
    assert finish(1.0, active_share=0.5)[0] == 2
    gpus, stop_s = finish(0.24)
    assert gpus == 1
    assert stop_s > 2000


def test_replay_reports_the_figures_and_refuses_what_it_cannot_do(cli):
    command = ("replay", "--scenario", "heterogeneous", "--jobs", 20, "--controllers", "static")
    command += ("--set", "workload.max_duration_s=60", "--schedulers")
    rows = cli(*command, "slot,reactive,predictive,drf,powerflow", "--json").json["rows"]
    assert all(0 < row["dominant_share_fairness"] <= 1 for row in rows)
    assert all(0 < row["gpu_utilisation"] < 1 for row in rows[:3])
    for name in ("predictive", "powerflow"):
        assert "--nominal" in cli(*command, name, "--nominal").err
    starved = cli(*command, "powerflow", "--set", "scheduling.power_budget_share=0.1")
    assert starved.code == 2
    assert "to at least 0.1" in starved.err
