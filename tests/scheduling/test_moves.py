"""`whole-nodes` and `compacting`: in histories, episodes, forks and replays."""

from collections import defaultdict
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest

import tf_gym
from tests.scheduling.helpers import assert_sound, run, runs_of, table
from tf_gym.cluster.fabric import build_fabric
from tf_gym.envs.simulation import episodes_of
from tf_gym.scenario.loading import load_scenario
from tf_gym.scheduling.history import cut_windows, place_timeline
from tf_gym.scheduling.queueing import queue_timeline
from tf_gym.sim.state import World

SAMPLES = Path(__file__).parents[1] / "samples"
# Nodes 0 and 1 are one rack, and 2 and 3 another.
TWO_RACKS = {"racks": [{"nodes": 2}, {"nodes": 2}], "gpus_per_node": 8}
# The second job straddles the racks, between the other two.
HEMMED_IN = [(0, 8, 5000), (0, 16, 4000), (100, 8, 5000)]
QUICK_MOVES = {"scheduling": {"move_stall_s": 2}}
# Jobs earn their first move after 40 s, so that an episode meets several.
RESTLESS = {
    "control": {"episode_steps": 96},
    "workload": {"median_duration_s": 100, "duration_sigma": 1.2},
    **QUICK_MOVES,
}


def two_racks(**scheduling):
    scheduling = {"queue_thresholds_gpu_s": [], **scheduling}
    return load_scenario({"cluster": TWO_RACKS, "scheduling": scheduling})


def placed(scenario, jobs, placement="compacting"):
    timeline = queue_timeline(jobs, scenario.cluster.gpus, scenario.scheduling)
    return place_timeline(jobs, timeline, scenario, placement)


def moves_of(history):
    """(time_s, job, new nodes) for each move."""
    moved = (run for run, moved in zip(runs_of(history), history.moved, strict=True) if moved)
    return sorted((start_s, job, list(place)) for job, start_s, _, place in moved)


def random_case(seed):
    """An uneven cluster of up to three zones, busy enough to preempt."""
    rng = np.random.default_rng(seed)
    sizes = [[8], [4, 8], [1, 2, 8]][seed % 3]
    racks = [
        {"nodes": int(nodes), "pod": int(rng.integers(3)), "gpus_per_node": int(rng.choice(sizes))}
        for nodes in rng.integers(2, 5, rng.integers(4, 20))
    ]
    scheduling = {"move_stall_s": [0, 1, 5, 5][seed % 4], "promote_ratio": [None, 2][seed % 2]}
    scenario = load_scenario({"cluster": {"racks": racks}, "scheduling": scheduling})
    gpus = rng.choice([1, 2, 3, 8, 12, 16, 32, 64], 150).clip(max=scenario.cluster.gpus // 2)
    duration_s = rng.integers(1, 1000, len(gpus))
    gap_s = rng.exponential((gpus * duration_s).mean() / scenario.cluster.gpus, len(gpus))
    return scenario, table(scenario, np.c_[gap_s.cumsum().round(), gpus, duration_s].astype(int))


@pytest.mark.parametrize(
    ("rows", "stall_s", "expected"),
    [
        # 60 s is 5% of 1,200 s. The free node is preferred to the neighbour's.
        (HEMMED_IN[:2], 60, [(1200, 1, [2, 3])]),
        (HEMMED_IN[:2], 20, [(400, 1, [2, 3])]),
        (HEMMED_IN[:2], 300, []),
        # It swaps with the only neighbour that has the allowance.
        (HEMMED_IN, 60, [(1200, 0, [2]), (1200, 1, [0, 1])]),
        # Neither has at 1,200 s. The one that arrived at 500 s has at 1,700 s,
        (
            [(0, 8, 50), (0, 16, 4000), (500, 8, 5000), (800, 8, 5000)],
            60,
            [(1700, 1, [0, 1]), (1700, 2, [2])],
        ),
        # unless the other leaves before that.
        ([(0, 8, 50), (0, 16, 4000), (500, 8, 5000), (800, 8, 600)], 60, [(1400, 1, [2, 3])]),
        # A whole node's jobs give way together, once the youngest can.
        (
            [(0, 4, 5000), (0, 16, 4000), (200, 4, 5000), (900, 8, 5000)],
            60,
            [(1400, 0, [2]), (1400, 1, [0, 1]), (1400, 2, [2])],
        ),
        # Three nodes need two racks anyway.
        ([(0, 8, 5000), (0, 24, 4000)], 60, []),
    ],
)
def test_moves_worked_by_hand(rows, stall_s, expected):
    scenario = two_racks(move_stall_s=stall_s)
    assert moves_of(placed(scenario, table(scenario, rows))) == expected


def test_whole_nodes_is_tiresias_with_every_model_skewed():
    scenario, jobs = random_case(0)
    packing = load_scenario(scenario, {"scheduling": {"skew_limit": 0}})
    expected = runs_of(placed(packing, jobs, "tiresias"))
    assert runs_of(placed(scenario, jobs, "whole-nodes")) == expected
    assert runs_of(run("whole-nodes", scenario, jobs)) == runs_of(run("tiresias", packing, jobs))
    assert runs_of(placed(scenario, jobs, "tiresias")) != expected


@pytest.mark.parametrize("seed", range(24))
def test_moves_save_racks_within_each_jobs_allowance(seed):
    scenario, jobs = random_case(seed)
    fabric, stall_s = build_fabric(scenario.cluster), scenario.scheduling.move_stall_s
    history = placed(scenario, jobs)
    assert_sound(history, fabric)
    assert history.moved.any()
    last, ran_s, stalled_s, saved = {}, defaultdict(float), defaultdict(float), defaultdict(int)
    for (job, start_s, stop_s, place), moved in zip(runs_of(history), history.moved, strict=True):
        racks = len(set(fabric.node_rack[list(place)]))
        if moved:
            stalled_s[job] += stall_s
            assert stalled_s[job] <= 0.05 * ran_s[job] + 1e-9
            assert start_s == last[job]["stop_s"]
            assert len(place) <= last[job]["nodes"]
            saved[start_s] += last[job]["racks"] - racks
        assert stop_s > start_s
        ran_s[job] += stop_s - start_s
        last[job] = {"stop_s": stop_s, "nodes": len(place), "racks": racks}
    assert min(saved.values()) > 0
    assert [ran_s[job] for job in range(len(jobs))] == pytest.approx(jobs["duration_s"])


@pytest.mark.parametrize("seed", range(4))
def test_moves_do_not_depend_on_when_jobs_will_end(seed):
    scenario, jobs = random_case(seed)
    history, now_s = placed(scenario, jobs), jobs["submit_s"][100]
    longer = jobs.copy()
    longer["duration_s"][np.unique(history.timeline.job[history.timeline.stop_s > now_s])] += 777
    ours, theirs = moves_of(history), moves_of(placed(scenario, longer))
    past = sum(time_s <= now_s for time_s, *_ in ours)
    assert 0 < past == sum(time_s <= now_s for time_s, *_ in theirs)
    assert ours[:past] == theirs[:past]
    assert ours != theirs


def test_a_nominal_replay_makes_the_historys_moves():
    _, jobs = random_case(0)
    # Powers of two keep every time exact, so that both meet simultaneous events alike.
    jobs["gpus"] = 2 ** np.log2(jobs["gpus"]).astype(int)
    scheduling = {"move_stall_s": 5, "queue_thresholds_gpu_s": [2048, 8192]}
    scenario = load_scenario({"scheduling": scheduling})
    expected = moves_of(placed(scenario, jobs))
    assert len(expected) > 10
    assert moves_of(run("compacting", scenario, jobs)) == expected


@pytest.mark.parametrize(("nominal", "stall_s"), [(True, 0), (False, 60)])
def test_a_replayed_move_costs_its_stall_and_no_restart(nominal, stall_s):
    scenario = two_racks()
    history = run("compacting", scenario, table(scenario, HEMMED_IN), nominal)
    ends_s = {job: stop_s for job, _, stop_s, _ in runs_of(history)}
    assert ends_s == {0: 5000 + stall_s, 1: 4000 + stall_s, 2: 5100}


def test_a_simulated_move_delays_a_displaced_job_and_is_no_preemption(tmp_path):
    trace = tmp_path / "jobs.csv"
    lines = (f"{index},{t},{n},{s / 10},resnet50" for index, (t, n, s) in enumerate(HEMMED_IN))
    trace.write_text("\n".join(["job_id,submit_s,gpus,duration_s,model", *lines]))
    calm = {"traffic": {"share": 0}, "stragglers": {"share": 0}, "gpu_spread": 0}
    scenario = load_scenario(two_racks(move_stall_s=6), {"disturbances": calm})
    rows = tf_gym.replay(["whole-nodes", "compacting"], ["static"], scenario=scenario, trace=trace)
    out = rows.attrs["per_job"].to_records()
    still, moved = np.split(out, 2)
    assert (moved["end_s"] - still["end_s"])[[0, 2]] == pytest.approx([6, 0], abs=0.01)
    assert still["cross_rack_share"][1] == 1
    assert moved["cross_rack_share"][1] == pytest.approx(120 / moved["run_s"][1])
    assert not out["preemptions"].any()


def test_a_window_keeps_what_is_left_of_a_stall():
    scenario = two_racks()
    history = placed(scenario, table(scenario, HEMMED_IN[:2]))
    before, during = cut_windows(history, np.array([1150.0, 1220.0]), 100)
    fields = ["job_id", "start_s", "stop_s", "moved", "stalled_until_s"]
    assert before.runs[fields][1:].tolist() == [(1, -1150, 50, 0, 0), (1, 50, 2850, 1, 110)]
    assert during.runs[fields][1:].tolist() == [(1, -20, 2780, 0, 40)]


def stalled(env):
    w = World(episodes_of(env).world(0))
    return (w.job["stalled_until_s"][: w.head["jobs"]] > w.head["now_s"]).any()


def test_a_fork_in_a_stall_has_the_same_present():
    env = gym.make("Thunderfield-v0", scenario=RESTLESS, placement="compacting").unwrapped
    env.reset(options={"episode": 0})
    action, forks = env.noop_action(), 0
    while not env.step(action)[3]:
        if stalled(env):
            fork, forks = env.fork(0), forks + 1
            assert stalled(fork)
            assert fork.jobs() == env.jobs()
            assert np.array_equal(fork.fork(1).gpu_owners(), env.gpu_owners())
    assert forks


@pytest.mark.parametrize(
    "options",
    [
        {"scenario": RESTLESS},
        {"scenario": load_scenario("llm", RESTLESS)},
        {"scenario": load_scenario("small", QUICK_MOVES), "trace": SAMPLES / "v0-trace.csv"},
    ],
)
def test_forks_of_forks_move_jobs_in_step_with_their_twins(options):
    env = gym.make("Thunderfield-v0", placement="compacting", **options).unwrapped
    for episode in range(3):
        env.reset(options={"episode": episode})
        fork = env
        for seed in range(4):
            fork = fork.fork(seed)
            assert {fork.step(env.noop_action())[1] for _ in range(20)} == {-1}
            assert (fork.gpu_owners() >= 0).sum() == sum(job.gpus for job in fork.jobs())


def test_a_record_has_the_same_episodes_with_moves_and_forks_reach_them(tmp_path):
    rng, trace = np.random.default_rng(0), tmp_path / "jobs.csv"
    lines = ["job_id,submit_s,start_s,gpus,duration_s,node_list"]
    for job in range(300):
        # Hosts are often still held, so that many jobs start just as another ends.
        first, nodes = rng.integers(6), rng.integers(1, 4)
        hosts = f'"node[{first}-{first + nodes - 1}]"'
        lines.append(f"{job},{job * 50},{job * 50.1},{7 * nodes},{rng.uniform(20, 200)},{hosts}")
    trace.write_text("\n".join(lines))
    options = {"scenario": load_scenario("small", QUICK_MOVES), "trace": trace}
    recorded, env = (
        gym.make("Thunderfield-v0", placement=placement, **options).unwrapped
        for placement in ("recorded", "compacting")
    )
    for episode in range(8):
        for each in recorded, env:
            each.reset(options={"episode": episode})
        assert {job.job_id for job in env.jobs()} == {job.job_id for job in recorded.jobs()}
        assert env.fork(0).jobs() == env.jobs()
        fork = recorded.fork(0).fork(1)
        assert {fork.step(env.noop_action())[1] for _ in range(12)} == {-1}
    assert any(episodes_of(env).pool(0).window(episode).runs["moved"].any() for episode in range(8))
