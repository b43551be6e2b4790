import numpy as np
import pytest

from tf_gym.envs.single import ThunderfieldEnv
from tf_gym.scenario.loading import load_scenario
from tf_gym.scheduling.pools import episode_pool
from tf_gym.workload.splits import SPLITS

WHEN = ["job_id", "model", "gpus", "start_s", "stop_s"]
SACCT = """JobID|Submit|Start|End|Elapsed|AllocTRES|NodeList|State
1|2024-03-01T00:00:00|2024-03-01T00:00:00|2024-03-01T10:00:00|10:00:00|gres/gpu=12|g[2,4]|COMPLETED
2|2024-03-01T00:00:00|2024-03-01T00:00:00|2024-03-01T10:00:00|10:00:00|gres/gpu=2|g4|COMPLETED
3|2024-03-01T00:00:00|2024-03-01T00:00:00|2024-03-01T10:00:00|10:00:00|gres/gpu=2|x9|COMPLETED
"""
RACKS = [{"nodes": 2, "hosts": ["g1", "g2"]}, {"nodes": 2, "hosts": ["g3", "g4"]}]


@pytest.fixture
def with_trace(tmp_path):
    def make(*rows):
        path = tmp_path / "jobs.csv"
        lines = (f"{index},{s},{gpus},{d}\n" for index, (s, gpus, d) in enumerate(rows))
        path.write_text("job_id,submit_s,gpus,duration_s\n" + "".join(lines))
        return load_scenario(trace=path)

    return make


def places(window):
    return [
        dict(window.pieces[run["first_piece"] :][: run["pieces"]].tolist()) for run in window.runs
    ]


def test_an_episode_has_the_same_jobs_under_every_placement():
    pools = [episode_pool(load_scenario(), name, "val") for name in ("tiresias", "hived")]
    nodes, busy, arrivals = np.zeros(2), [], 0
    for episode in (*range(60), 2**63 - 1):
        windows = [pool.window(episode) for pool in pools]
        runs = windows[0].runs
        assert (runs[WHEN] == windows[1].runs[WHEN]).all()
        assert (np.diff(runs["start_s"]) >= 0).all()
        assert (runs["stop_s"] > 0).all()
        for window in windows:
            held = [sum(mask.bit_count() for mask in place.values()) for place in places(window)]
            assert held == runs["gpus"].tolist()
        nodes += [len(window.pieces) for window in windows]
        busy.append(runs["gpus"][runs["start_s"] <= 0].sum())
        arrivals += (runs["start_s"] > 0).sum()
    assert nodes[0] > 1.3 * nodes[1]
    assert 0 < min(busy) < 0.6 * 256 < np.mean(busy) < max(busy) <= 256
    assert arrivals > 0


def test_splits_and_histories_are_distinct():
    pools = [episode_pool(load_scenario("small"), "hived", split) for split in SPLITS]
    firsts = {pool.window(e).runs["start_s"][0] for pool in pools for e in (0, 1, pool.histories)}
    assert len(firsts) == 9
    assert [pools[0].history_of(e) for e in (0, 1, pools[0].histories)] == [0, 1, 0]


def test_a_window_covers_a_long_episode():
    scenario = load_scenario("small", {"control": {"step_s": 3600.0, "episode_steps": 1000}})
    assert episode_pool(scenario, "hived", "test").window(0).runs["start_s"][-1] > 3.4e6


@pytest.mark.parametrize("step_s", [1.0, 20.0, 30.0, 120.0])
def test_jobs_arrive_until_an_episodes_last_step_ends_however_long_steps_are(with_trace, step_s):
    # A job of 4 s starts every 2 s, so two are running at any moment.
    steady = with_trace(*((2 * k, 1, 4) for k in range(4000)))
    scenario = load_scenario(steady, {"control": {"step_s": step_s, "episode_steps": 2}})
    env = ThunderfieldEnv(scenario, "hived", split="val")
    for episode in range(4):
        env.reset(options={"episode": episode})
        for _ in range(2):
            env.step(env.noop_action())
            assert len(env.jobs()) == 2


def test_a_nearly_empty_cluster_still_has_a_job_in_each_episode():
    pool = episode_pool(load_scenario("small", {"workload": {"load": 0.001}}), "hived", "test")
    assert all(pool.window(episode).runs["start_s"][0] <= 0 for episode in range(40))


@pytest.mark.parametrize("split", SPLITS)
@pytest.mark.parametrize(("gpus", "duration_s"), [(8, 5), (32, 1000), (40, 1e6)])
def test_a_small_batch_of_jobs_is_left_as_it_is(with_trace, gpus, duration_s, split):
    pool = episode_pool(with_trace(*[(0, gpus, duration_s)] * 10), "tiresias", split)
    for episode in range(40):
        runs = pool.window(episode).runs
        assert (
            runs["job_id"].tolist() == {"train": [*range(6)], "val": [6, 7], "test": [8, 9]}[split]
        )
        assert (runs["start_s"] <= 0).all()
        assert (runs["stop_s"] >= min(duration_s, 290) - 1e-6).all()


def test_a_trace_of_under_ten_jobs_is_refused(with_trace):
    with pytest.raises(ValueError, match=r"only 9 jobs.*tf-gym replay"):
        episode_pool(with_trace(*[(0, 8, 1000)] * 9), "hived", "train")


@pytest.mark.parametrize("trace_load", [None, 0.1, 1.5])
@pytest.mark.parametrize("pods", [1, 4])
def test_no_job_of_a_trace_is_in_two_splits_on_any_cluster(with_trace, trace_load, pods):
    # Each job outlasts a hundred later arrivals, so any cut in time alone would share some.
    scenario = with_trace(*((600 * k, 2, 60_000) for k in range(1000)))
    changes = {"workload": {"trace_load": trace_load}, "cluster": {"pods": pods}}
    for split, (first, end) in zip(SPLITS, [(0, 600), (600, 800), (800, 1000)], strict=True):
        pool = episode_pool(load_scenario(scenario, changes), "hived", split)
        runs = np.concatenate([pool.window(e).runs for e in range(pool.histories)])
        # A copy of a job, made to raise the load, has its id plus a multiple of the trace's length.
        rows = runs["job_id"] % 1000
        assert first <= rows.min() < rows.max() < end


def test_idle_time_in_a_trace_is_passed_over(with_trace):
    scenario = with_trace(*((20_000 * k, 8, 10_000) for k in range(21)))
    for split in SPLITS:
        pool = episode_pool(scenario, "hived", split)
        assert all(len(pool.window(e).runs) == 1 for e in range(4 * pool.histories))


def test_an_oversized_job_is_a_counted_skip_with_one_warning(with_trace):
    scenario = with_trace(*[(0, 8, 1000)] * 9, (0, 512, 1000))
    with pytest.warns(UserWarning, match="larger than the cluster's 256 GPUs: 1") as caught:
        pools = [episode_pool(scenario, "hived", split) for split in SPLITS]
    assert len(caught) == 1
    assert pools[0].skipped == {"larger than the cluster's 256 GPUs": 1}
    with pytest.raises(ValueError, match="smallest needs 512 GPUs"):
        episode_pool(with_trace((0, 512, 1000)), "hived", "test")


@pytest.mark.filterwarnings("ignore:Skipped")
def test_a_split_whose_jobs_were_all_skipped_is_refused(with_trace):
    scenario = with_trace(*[(0, 8, 1000)] * 8, *[(0, 512, 1000)] * 2)
    with pytest.raises(ValueError, match="test split is jobs 9 to 10"):
        episode_pool(scenario, "hived", "test")


def test_an_edited_trace_is_read_again(with_trace):
    for gpus in (8, 16):
        pool = episode_pool(with_trace(*[(0, gpus, 1000)] * 10), "hived", "test")
        assert pool.window(0).runs["gpus"].tolist() == [gpus] * 2


def test_recorded_puts_jobs_on_their_hosts_and_other_placements_get_the_same_jobs(tmp_path):
    path = tmp_path / "sacct.txt"
    header, *rows = SACCT.splitlines(keepends=True)
    # Five days of the same jobs, of which the last is the test split.
    days = (f"{d}{row}".replace("03-01", f"03-0{d}") for d in range(1, 6) for row in rows)
    path.write_text(header + "".join(days))
    scenario = load_scenario({"cluster": {"racks": RACKS}}, trace=path)
    with pytest.warns(UserWarning, match="host that the cluster does not name: 5"):
        ours, theirs = (episode_pool(scenario, p, "test").window(0) for p in ("recorded", "hived"))
    assert places(ours) == [{1: 0b111111, 3: 0b111111}, {3: 0b11000000}]
    assert (ours.runs[WHEN] == theirs.runs[WHEN]).all()
    with pytest.raises(ValueError, match="import topology"):
        episode_pool(load_scenario(trace=path), "recorded", "test")


@pytest.mark.parametrize(
    ("settings", "placement", "split", "message"),
    [
        ({}, "hive", "test", "Did you mean 'hived'"),
        ({}, "hived", "dev", "Unknown split"),
        ({}, "recorded", "test", "needs a trace"),
        ({"workload": {"trace": "missing.csv"}}, "hived", "test", "missing.csv"),
        ({"control": {"step_s": 3600, "episode_steps": 10**6}}, "hived", "test", "over the limit"),
    ],
)
def test_bad_requests_are_refused(settings, placement, split, message):
    with pytest.raises(ValueError, match=message):
        episode_pool(load_scenario(settings), placement, split)


def test_philly_is_thinned_to_fit(data_dir):
    scenario = load_scenario(trace=data_dir / "traces" / "philly.csv")
    pool = episode_pool(scenario, "tiresias", "val")
    windows = [pool.window(episode).runs for episode in range(pool.histories)]
    busy = [runs["gpus"][runs["start_s"] <= 0].sum() for runs in windows]
    assert 0 < min(busy) < 0.6 * 256 < np.mean(busy) < max(busy) <= 256
