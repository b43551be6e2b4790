"""Hosts and switches, by hand and against meters."""

import numpy as np
import pytest

from benchmarks.validation import hosts as metered
from tests.sim.helpers import FREE_LIMIT, paper_scenario, running
from tf_gym.scenario.loading import load_scenario
from tf_gym.sim import hosts
from tf_gym.sim.simulator import Simulator

ENGINES = pytest.mark.parametrize("engine", ["exact", "averaged"])
# An A100 idles at 65 W, and its host then draws 60.3 + 0.167 × 400 W.
IDLE_W = 65 + 127.1


@ENGINES
@pytest.mark.parametrize(("cooling", "slope"), [("air", 0.275), ("liquid", 0.117)])
def test_a_host_follows_its_gpus_through_compute_waits_and_idling(engine, cooling, slope):
    power = {"hosts": cooling, "switch_w": 10, "curves": {"a100": {"all": FREE_LIMIT}}}
    sim = running([[3]], [0, 1], power=power, control={"engine": engine})
    sim.advance(100)
    # Two GPUs compute at 400 W for half of the time, and wait at 95 W. The third idles.
    above_idle_w = 2 * ((400 + 95) / 2 - 65)
    assert sim.totals["gpu_energy_j"] / 100 == pytest.approx(3 * 65 + above_idle_w)
    assert sim.totals["energy_j"] / 100 == pytest.approx(
        10 + 3 * IDLE_W + (1 + slope) * above_idle_w
    )


@pytest.mark.parametrize("given_w", [0, 50, 600])
@pytest.mark.parametrize("cooling", ["constant", "air", "liquid"])
def test_a_given_figure_is_that_of_a_host_at_full_load_on_every_gpu(cooling, given_w):
    racks = [{"nodes": 1, "gpu": gpu} for gpu in ("v100", "h100")]
    power = {"hosts": cooling, "host_w_per_gpu": given_w, "limit_w": {"h100": 500}}
    base_w, wall_factor = hosts.hosts_of(
        load_scenario({"cluster": {"racks": racks}, "power": power})
    )
    assert base_w + (wall_factor - 1) * np.array([250, 500]) == pytest.approx([given_w] * 2)
    assert base_w.min() >= 0
    assert (wall_factor > 1) == (cooling != "constant" and given_w > 0)


def test_a_limit_in_force_leaves_the_idle_host_as_it_is():
    def idle_w(**power):
        sim = Simulator(paper_scenario([[1]], power={"hosts": "air"} | power))
        sim.advance(1)
        return sim.totals["energy_j"]

    assert idle_w(limit_w={"a100": 250}) == pytest.approx(IDLE_W) == idle_w()


@pytest.mark.parametrize(
    ("pods", "cluster", "power", "expected_w"),
    [
        ([[2, 2], [2]], {}, {}, 6 * 250),
        ([[2, 2], [2]], {}, {"hosts": "air", "switch_w": 250}, 6 * 250),
        # Six nodes' ports, and both ends of three racks' and two pods' uplinks, at 8 Gb/s each.
        ([[2, 2], [2]], {}, {"hosts": "air"}, 0.09 * 8 * (6 + 2 * 5)),
        ([[4]], {}, {"hosts": "liquid"}, 0.09 * 8 * 4),
        ([[2, 2]], {"rack_uplink_gbps": 1e6}, {"hosts": "air"}, 0.09 * 8 * (4 + 2 * 4)),
    ],
)
def test_switches(pods, cluster, power, expected_w):
    scenario = paper_scenario(pods, cluster=cluster, power=power)
    assert hosts.switches_w(scenario) == pytest.approx(expected_w)


def test_the_constants_are_what_the_meters_give(data_dir):
    air = hosts.HOST_W_PER_GPU_W["air"], hosts.IDLE_HOST_W, hosts.IDLE_HOST_W_PER_RATED_W
    assert air == pytest.approx(tuple(metered.air_constants(data_dir).values()), rel=0.01)
    nodes = metered.single_nodes(data_dir)
    assert hosts.HOST_W_PER_GPU_W["liquid"] == pytest.approx(nodes.slope.mean(), rel=0.01)
    assert nodes.error.abs().max() < 0.05


@ENGINES
def test_the_metered_run_of_512_gpus(data_dir, engine):
    for name, (ours, theirs) in metered.gpt3_run(data_dir, engine).items():
        assert ours == pytest.approx(theirs, rel=0.1 if "Switches" in name else 0.05), name
