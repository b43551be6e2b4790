import csv

import numpy as np
import pytest

from tf_gym.controllers.loading import load_controller
from tf_gym.envs.replayed import ReplayedCluster
from tf_gym.replays.jobs import Selection, choose_jobs
from tf_gym.replays.machines import SimulatedMachines
from tf_gym.scenario.gpus import GPUS
from tf_gym.scenario.loading import load_scenario
from tf_gym.scheduling.interface import Setup, play
from tf_gym.scheduling.tiresias import Tiresias

HEADER = "job_id,submit_s,gpus,duration_s,model,tenant,mean_power_w\n"
SACCT = """JobID|Submit|Start|End|AllocTRES|NodeList|State
1|2024-03-01T00:00:00|2024-03-01T00:01:00|2024-03-01T00:03:00|gres/gpu=8|node[0,5]|COMPLETED
2|2024-03-01T00:00:10|2024-03-01T00:02:00|2024-03-01T00:03:00|gres/gpu=8|node5|COMPLETED
3|2024-03-02T00:00:00|2024-03-02T00:00:00|2024-03-02T00:01:00|gres/gpu=1|elsewhere|COMPLETED
"""


def sets(*assignments):
    return [word for assignment in assignments for word in ("--set", assignment)]


def cluster(nodes, gpus_per_node):
    return sets(f"cluster.racks=[{{nodes={nodes}}}]", f"cluster.gpus_per_node={gpus_per_node}")


CALM = sets(
    *(f"disturbances.{key}=0" for key in ("traffic.share", "stragglers.share", "gpu_spread")),
    "disturbances.compute_jitter=0",
)


@pytest.fixture
def trace(tmp_path):
    def write(text):
        path = tmp_path / "trace.txt"
        path.write_text(text)
        return "--trace", path

    return write


@pytest.fixture
def rows(cli):
    def run(*args):
        result = cli("replay", "--json", *args)
        assert result.code == 0, result.err
        return {(row["scheduler"], row["controller"]): row for row in result.json["rows"]}

    return run


@pytest.mark.parametrize(
    ("scheduler", "nodes", "thresholds", "expected"),
    [
        ("fifo", 2, "[3250,7200]", (1556.483, 5747, 0)),
        ("tiresias", 2, "[3250,7200]", (715.267, 4806, 0)),
        ("fifo", 4, "[3250,7200]", (200.817, 3335, 0)),
        ("tiresias", 4, "[3250,7200]", (190.683, 3271, 0)),
        ("tiresias", 2, "[400]", (849.767, 4806, 25)),
    ],
)
def test_nominal_matches_the_tiresias_simulator(
    rows, data_dir, scheduler, nodes, thresholds, expected
):
    row = rows(
        *("--nominal", "--trace", data_dir / "traces" / "tiresias" / "60_job.csv"),
        *cluster(nodes, 4),
        *sets(f"scheduling.queue_thresholds_gpu_s={thresholds}"),
    )[scheduler, "static"]
    found = row["mean_jct_s"], row["makespan_s"], row["preemptions"]
    assert found == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("mode", [["--nominal"], ["--controllers", "static"]])
def test_time_and_energy_worked_by_hand(rows, trace, mode):
    jobs = trace(f"{HEADER}a,0,1,100,gpt2,,200\nb,40,1,50,gpt2,,300\nc,250,1,50,gpt2,,100\n")
    row = rows(*jobs, *cluster(1, 1), *CALM, *mode)["fifo", "static"]
    gpu = GPUS["a100"]
    energy_j = 100 * 200 + 50 * 300 + 50 * 100 + 100 * gpu.idle_w + 300 * (gpu.host_w + 250)
    assert (row["jobs"], row["cross_rack_gpu_share"]) == (3, 0)
    assert (row["mean_jct_s"], row["mean_wait_s"]) == pytest.approx((260 / 3, 20))
    assert (row["energy_j"], row["edp_js"]) == pytest.approx((energy_j, 300 * energy_j))


def test_a_preempted_job_keeps_its_progress_and_pays_for_its_restart(rows, trace):
    jobs = trace(f"{HEADER}a,0,8,1000,gpt2,,\nb,500,8,100,gpt2,,\n")
    row = rows(*jobs, *cluster(1, 8), *CALM, "--controllers", "static")["tiresias", "static"]
    assert (row["preemptions"], row["makespan_s"]) == pytest.approx((1, 1130))


def test_contention_lengthens_jobs(rows, trace):
    jobs = trace(f"{HEADER}a,0,4,300,gpt2,,\nb,0,64,200,gpt-2.7b,,\nc,0,64,200,gpt-2.7b,,\n")
    table = rows(*jobs, *CALM, "--controllers", "static")
    assert table["hived", "static"]["makespan_s"] == pytest.approx(300)
    assert table["tiresias", "static"]["mean_jct_s"] > 1.1 * table["hived", "static"]["mean_jct_s"]


def test_control_gets_a_power_only_row_and_savings_under_each_guess(rows):
    args = "--jobs", 40, "--schedulers", "tiresias", *sets("workload.max_duration_s=60")
    table = rows(*args)
    assert [name for _, name in table] == ["static", "planner", "power-only"]
    static, planned, power_only = table.values()
    assert (static["kwh_saved"], static["slowdown_p99"], static["edp_ratio"]) == (0, 1, 1)
    assert planned["kwh_saved"] == pytest.approx(
        (static["job_energy_j"] - planned["job_energy_j"]) / 3.6e6
    )
    assert planned["kwh_saved_low"] <= planned["kwh_saved"] <= planned["kwh_saved_high"]
    assert static["energy_j"] != power_only["energy_j"] != planned["energy_j"]
    assert planned["kwh_saved_low_communication"] != planned["kwh_saved_high_communication"]
    quick = rows(*args, "--no-guesses", "--workers", 2)["tiresias", "planner"]
    assert quick["energy_j"] == planned["energy_j"]
    assert quick["kwh_saved_low_communication"] is quick["kwh_saved_low"] is None


def test_asking_tuned_only_after_changes_alters_nothing():
    scenario = load_scenario("small", {"workload": {"max_duration_s": 100}})
    setup = Setup(scenario, choose_jobs(scenario, Selection(jobs=30), False).jobs)
    ends_s = []
    for at_launch in (True, False):
        live = ReplayedCluster(scenario)
        tuned = load_controller("tuned", live)
        tuned.acts_only_at_launch = at_launch
        machines = SimulatedMachines(setup, live, tuned)
        ends_s.append(play(Tiresias(setup), machines).timeline.stop_s)
    assert ends_s[0] == pytest.approx(ends_s[1], rel=1e-6)


def test_a_controller_acts_each_step_and_its_limit_slows_jobs():
    class HalfPower:
        def predict(self, obs, state, episode_start, deterministic):
            asked.append((live.simulator.now_s, state, bool(episode_start[0])))
            return live.build_action(power=-1), len(asked)

    scenario = load_scenario("small", {"workload": {"max_duration_s": 50}})
    setup = Setup(scenario, choose_jobs(scenario, Selection(jobs=1), False).jobs)
    live, asked = ReplayedCluster(scenario), []
    end_s = play(Tiresias(setup), SimulatedMachines(setup, live, HalfPower())).timeline.stop_s[0]
    assert end_s > 1.1 * setup.jobs["duration_s"][0]
    assert asked == [(step, step or None, step == 0) for step in range(int(np.ceil(end_s)))]


def test_recorded_keeps_starts_and_hosts_and_waits_for_a_full_host(cli, trace):
    result = cli("replay", *trace(SACCT), "--nominal", "--schedulers", "recorded,fifo", "--json")
    recorded, fifo = result.json["rows"]
    assert (recorded["jobs"], fifo["jobs"], sum(result.json["skipped"].values())) == (2, 2, 1)
    assert (recorded["makespan_s"], recorded["mean_wait_s"]) == (240, (60 + 170) / 2)
    assert recorded["cross_rack_gpu_share"] == pytest.approx(2 / 3)
    assert "does not name" in result.err


@pytest.mark.parametrize(
    ("window", "jobs"),
    [
        (["--from", 5], 2),
        (["--to", "2024-03-02"], 2),
        (["--from", "2024-03-01 00:00:10", "--to", 11], 1),
    ],
)
def test_from_and_to_choose_by_submission(rows, trace, window, jobs):
    assert rows(*trace(SACCT), "--nominal", *window)["fifo", "static"]["jobs"] == jobs


def test_what_a_controller_prints_stays_out_of_the_json(rows, trace, tmp_path, monkeypatch):
    (tmp_path / "chatty_replay.py").write_text(
        "import tf_gym\n"
        "def build(env):\n"
        "    print('hello')\n"
        "    return tf_gym.load_controller('static', env)\n"
    )
    monkeypatch.chdir(tmp_path)
    options = "--schedulers", "fifo", "--controllers", "chatty_replay:build", "--no-guesses"
    table = rows(*trace(f"{HEADER}a,0,1,5,,,\n"), *options, "--set", "control.levers=power")
    assert table["fifo", "chatty_replay:build"]["edp_ratio"] == pytest.approx(1)


@pytest.mark.parametrize(
    ("module", "source", "message"),
    [
        ("unparsed", "def build(:", "unparsed.py, line 1"),
        ("envless", "def build(): pass", "cannot be called with the environment"),
        (
            "stateless",
            "class build:\n"
            "    def __init__(self, env): self.env = env\n"
            "    def predict(self, obs, **_): return self.env.noop_action()\n",
            "'stateless:build' under fifo: predict returned ndarray",
        ),
    ],
)
def test_a_faulty_controller_is_explained(cli, tmp_path, monkeypatch, module, source, message):
    (tmp_path / f"{module}.py").write_text(source)
    monkeypatch.chdir(tmp_path)
    result = cli("replay", "--jobs", 1, "--schedulers", "fifo", "--controllers", f"{module}:build")
    assert result.code == 2
    assert message in result.err


def test_workers_give_the_rows_of_one_process(rows):
    options = "--scenario", "small", "--jobs", 4, "--schedulers", "tiresias", "--no-guesses"
    assert rows(*options, "--workers", 2) == rows(*options)


def test_jobs_out_keeps_text_as_text_and_never_overwrites(cli, trace, tmp_path):
    out, jobs = tmp_path / "jobs.csv", trace(f"{HEADER}x,0,1,5,,,\n=1+1,10,8,100,gpt2,[red]x,\n")
    args = "replay", *jobs, "--nominal", "--schedulers", "fifo", "--from", 5, "--jobs-out", out
    assert "mean JCT" in cli(*args).out
    (row,) = csv.DictReader(out.read_text().splitlines())
    assert (row["job_id"], row["tenant"], row["model"]) == ("'=1+1", "[red]x", "gpt2")
    assert (float(row["start_s"]), float(row["end_s"])) == (10, 110)
    assert "already exists" in cli(*args).err


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["--schedulers", "fifi"], "Did you mean 'fifo'"),
        (["--controllers", "tunde"], "tuned"),
        (["--schedulers", "recorded"], "needs a trace"),
        (["--nominal", "--controllers", "tuned"], "Leave out --nominal"),
        (["--from", "1e9"], "No job was submitted"),
        (["--from", "2024-03-01"], "have no dates"),
        (["--to", "soon"], "Cannot read --to"),
    ],
)
def test_bad_requests_exit_2_with_a_remedy(cli, args, message):
    result = cli("replay", *args)
    assert result.code == 2
    assert message in result.err
