import math

import numpy as np
import pytest

from tests.sim.helpers import CALM
from tf_gym.scenario.loading import load_scenario
from tf_gym.sim.simulator import Simulator, hand_placed

HEADER = "power_limit,time,average_power\n"


def true_time(limit_w):
    """Unlike the simulator's formula: speed grows as the cube root of dynamic power."""
    return 10 * ((400 - 120) / (limit_w - 120)) ** (1 / 3)


@pytest.fixture
def sweep(tmp_path):
    rows = (f"{w},{true_time(w)},{0.9 * w}\n" for w in (400, 200, 260, 330))
    (tmp_path / "sweep.csv").write_text(HEADER + "".join(rows))
    return tmp_path / "sweep.csv"


@pytest.fixture
def ring_log(tmp_path, nccl_log):
    """A log of a textbook ring, over a node's GPUs if there is one node and else over the nodes."""

    def write(nodes, gpus, bytes_per_s, hop_s=0.0, **options):
        n = nodes if nodes > 1 else gpus
        path = tmp_path / f"{nodes}x{gpus}.log"
        path.write_text(
            nccl_log(nodes, gpus, lambda s: 2 * (n - 1) * (s / n / bytes_per_s + hop_s), **options)
        )
        return path

    return write


def run_alone(site, job, power_action):
    """The simulated job's iteration time, and its mean power, once its limit has settled."""
    scenario = load_scenario(site, {"disturbances": CALM})
    simulator = Simulator(scenario)
    simulator.start(hand_placed(job))
    for second in range(1, 6):
        simulator.act(np.tile(np.float32([0, 0, 0, power_action]), scenario.cluster.nodes))
        simulator.advance(second)
    before_j = float(simulator.jobs["energy_j"][0])
    simulator.advance(25)
    return simulator.jobs["last_iteration_s"][0], (simulator.jobs["energy_j"][0] - before_j) / 20


def test_power_predicts_limits_between_those_measured(cli, sweep):
    rows = cli("calibrate", "power", sweep, "--predict", "360,230", "--json").json["predictions"]
    assert [row["power_limit"] for row in rows] == [360, 230]
    assert [row["time"] for row in rows] == pytest.approx(true_time(np.array([360, 230])), rel=0.01)
    assert [row["average_power"] for row in rows] == pytest.approx([324, 207], rel=0.02)


def test_a_draw_just_under_the_limit_is_not_rounded_up_to_it(cli, tmp_path):
    rows = "400,0.5,388\n325,0.535,319\n250,0.63,249\n200,0.82,199\n"
    (tmp_path / "heavy.csv").write_text(HEADER + rows)
    result = cli("calibrate", "power", tmp_path / "heavy.csv", "--json")
    assert result.json["fit_error"]["average_power"]["worst"] < 0.005


def test_a_light_job_is_not_slowed(cli, tmp_path):
    (tmp_path / "light.csv").write_text(HEADER + "100,8.1,45\n175,7.9,45\n250,8,45\n")
    result = cli("calibrate", "power", tmp_path / "light.csv", "--predict", "150", "--json")
    (row,) = result.json["predictions"]
    assert (row["time"], row["average_power"]) == pytest.approx((8, 45), rel=0.001)


def test_the_simulator_runs_the_saved_curve(cli, sweep, tmp_path):
    site = tmp_path / "site.toml"
    site.write_text("[power]\nhost_w_per_gpu = 0\n")
    result = cli("calibrate", "power", sweep, "--predict", "400,300", "--into", site, "--json")
    full, cut = result.json["predictions"]
    job = ("resnet50", {0: 1})
    (full_s, full_w), (cut_s, cut_w) = run_alone(site, job, 1), run_alone(site, job, 0)
    assert cut_s / full_s == pytest.approx(cut["time"] / full["time"], rel=1e-4)
    assert [full_w, cut_w] == pytest.approx([full["average_power"], cut["average_power"]], rel=1e-4)


def test_power_warns_of_guesses_and_of_the_wrong_gpu(cli, sweep, tmp_path):
    site = tmp_path / "site.toml"
    options = ("--predict", "150", "--gpu", "V100", "--family", "speech", "--into", site)
    result = cli("calibrate", "power", sweep, *options)
    assert result.code == 0
    for warning in ("covers 200 to 400 W", "has no v100", "default limit is 250 W"):
        assert warning in result.err
    assert list(load_scenario(site).power.curves["v100"]) == ["speech"]


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        ("", (), "0 different power limits"),
        ("200,2,190\n200,2,190\n300,1,280\n", (), "2 different power limits"),
        ("200,2,190\n250,,240\n300,1,280\n", (), "line 3"),
        ("200,2,190\n250,-1,240\n300,1,280\n", (), "not above zero"),
        ("200000,2,190\n250000,1,240\n300000,1,280\n", (), "Give watts"),
        ("200,2,760\n250,1,960\n300,1,1120\n", (), "one GPU"),
        ("200,2,190\n200,9,190\n250,1,240\n300,1,280\n", (), "mix jobs"),
        ("", ("--predict", "150,nan"), "not a power limit"),
        ("", ("--gpu", "v10"), "Did you mean 'v100'"),
        ("", ("--family", "audio"), "Unknown family"),
    ],
)
def test_power_refuses_bad_input(cli, tmp_path, rows, options, message):
    (tmp_path / "bad.csv").write_text(HEADER + rows)
    site = tmp_path / "site.toml"
    result = cli("calibrate", "power", tmp_path / "bad.csv", *options, "--into", site)
    assert (result.code, result.out, site.exists()) == (2, "", False)
    assert message in result.err


def test_network_recovers_a_ring_and_predicts_other_node_counts(cli, ring_log):
    log = ring_log(4, 8, 12.5e9, 20e-6)
    result = cli("calibrate", "network", log, "--predict", "16:1G,2:5e8", "--json").json
    assert result["cluster"] == pytest.approx({"nic_gbps": 100, "hop_latency_s": 20e-6}, rel=0.01)
    assert [(row["nodes"], row["bytes"]) for row in result["predictions"]] == [
        (16, 2**30),
        (2, 500_000_000),
    ]
    expected_s = [1.875 * 2**30 / 12.5e9 + 30 * 20e-6, 0.04 + 2 * 20e-6]
    assert [row["time_s"] for row in result["predictions"]] == pytest.approx(expected_s, rel=1e-3)


@pytest.mark.parametrize("nics", [1, 2, 8])
def test_network_counts_the_nics(cli, ring_log, nics):
    logs = [ring_log(4, gpus, math.ceil(gpus * nics / 8) * 5e9) for gpus in (1, 4, 8)]
    cluster = cli("calibrate", "network", *logs, "--json").json["cluster"]
    assert cluster["nics_per_node"] == nics
    assert cluster["nic_gbps"] == pytest.approx(40 * nics, rel=0.01)


def test_the_simulator_runs_the_saved_links(cli, ring_log, tmp_path):
    site = tmp_path / "site.toml"
    logs = ring_log(1, 8, 200e9), ring_log(4, 8, 2e9)
    assert cli("calibrate", "network", *logs, "--into", site).code == 0
    assert load_scenario(site).cluster.nvlink_gbps == pytest.approx(1600, rel=0.01)
    step_s, _ = run_alone(site, ("gpt-1.3b", {0: 8, 1: 8}), 1)
    # The forward pass, then 5.2 GB at 2 GB/s.
    assert step_s == pytest.approx(1.024 / 3 + 2.6, rel=0.005)


def test_network_warns_when_the_scenario_cannot_match_the_logs(cli, ring_log, tmp_path):
    result = cli("calibrate", "network", ring_log(2, 4, 400e9), "--into", tmp_path / "site.toml")
    assert "use 4 of each node's GPUs" in result.err
    assert "slower than the measured NICs" in result.err


@pytest.mark.parametrize(
    ("nodes", "options", "message"),
    [
        (1, ("--predict", "2:1G"), "between nodes"),
        (2, ("--predict", "1:1G"), "inside a node"),
        (2, ("--predict", "2x4:1G"), "NICs that 4 would reach"),
        (2, ("--predict", "0:1G"), "out of range"),
        (2, ("--predict", "2"), "Write nodes:bytes"),
        (2, ("--gpus-per-node", "4"), "Raise --gpus-per-node"),
    ],
)
def test_network_refuses_what_it_cannot_know(cli, ring_log, nodes, options, message):
    result = cli("calibrate", "network", ring_log(nodes, 8, 1e10), *options)
    assert result.code == 2
    assert message in result.err


def test_network_needs_several_sizes(cli, ring_log):
    result = cli("calibrate", "network", ring_log(2, 8, 1e10, sizes=[2**30]))
    assert result.code == 2
    assert "two sizes or more" in result.err
