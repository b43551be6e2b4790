"""LLM jobs and moved jobs, against hand calculations. Nodes have 1 GB/s."""

import numpy as np
import pytest

from tests.sim.helpers import FREE_LIMIT, GB, RACK, act, action, loads_gb, paper_scenario, regroup
from tf_gym.scenario.catalogues import models_of
from tf_gym.sim.simulator import Simulator, hand_placed

SHAPE = {"layers": 8, "hidden": 64, "heads": 8, "seq_len": 64}


def llm_job(pods, nodes, stages_s, microbatches=4, gpus=1, sections=None, **degrees):
    """Each stage holds 1 GB of weights, and hands on 0.01 GB for each microbatch."""
    pp, tp = len(stages_s), degrees.get("tp", 1)
    llm = SHAPE | {"pp": pp, "global_batch": microbatches * nodes * gpus // (pp * tp)} | degrees
    scenario = paper_scenario(
        pods,
        llms={"mine": llm},
        step_times={"a100": {"nic_share": 1, "overlap": 0}},
        cluster={"gpus_per_node": gpus, "ring_over": "gpus"},
        **(sections or {}),
    )
    sim = Simulator(scenario)
    profile = sim.world.profile[-1]
    costs = profile["llm"]
    costs["weight_bytes"], costs["activation_bytes"], costs["optimiser_s"] = GB, 0.01 * GB, 0
    sim.world.stage_s[profile["first_stage"] :] = stages_s
    place = nodes if isinstance(nodes, dict) else dict.fromkeys(range(nodes), gpus)
    sim.start(hand_placed(("mine", place), models=models_of(scenario)))
    return sim


def step_s(sim):
    sim.advance(sim.now_s + 100)
    return sim.jobs["last_iteration_s"][0]


def test_a_pipeline_takes_its_slowest_stage_for_each_microbatch_and_the_others_once():
    sim = llm_job([[3]], 3, [1.0, 2.0, 0.5])
    # Each of 4 + 2 slots of the schedule has a send each way.
    assert step_s(sim) == pytest.approx(4 * 2.0 + 1.0 + 0.5 + 6 * 2 * 0.01)
    assert sim.jobs["ideal_s"][0] == pytest.approx(step_s(sim))
    assert loads_gb(sim)[:3] == pytest.approx([0.04, 0.08, 0.04])


def test_interleaving_shrinks_the_bubble_and_sends_round_the_end():
    sim = llm_job([[3]], 3, [1.0, 1.0, 1.0], vp=2)
    # Compute hides the sends of the four microbatches, but not those that fill the pipeline.
    assert step_s(sim) == pytest.approx(4 + 2 / 2 + 2 / 2 * 2 * 2 * 0.01)
    assert loads_gb(sim)[:3] == pytest.approx([0.12, 0.16, 0.12])


def test_each_stage_has_its_own_ring_and_only_sends_pass_between_stages():
    sim = llm_job([[4, 4]], 8, [1.0, 1.0])
    assert loads_gb(sim)[:10] == pytest.approx([1.5 + 0.04] * 8 + [4 * 0.04] * 2)
    assert step_s(sim) == pytest.approx(5 + 1.5 + 4 * 0.04)


def test_micro_clusters_regroup_each_stages_collective():
    sim = llm_job([[2, 2, 2, 2]], 8, [1.0, 1.0])
    assert loads_gb(sim)[8:12] == pytest.approx([1.5 + 0.08] * 4)
    assert loads_gb(regroup(sim, [RACK] * 8))[8:12] == pytest.approx([1.0 + 0.08] * 4)


def test_fsdp_gathers_twice_and_scatters_once_for_every_microbatch():
    sim = llm_job([[4]], 4, [1.0], sharding="fsdp")
    assert loads_gb(sim)[:4] == pytest.approx([4 * 3 * 0.75] * 4)
    assert step_s(sim) == pytest.approx(4 + 9)


def test_tensor_shards_share_a_nodes_bytes():
    whole, halved = (llm_job([[4]], 4, [1.0], gpus=2, tp=tp) for tp in (2, 4))
    assert loads_gb(whole)[:4] == pytest.approx([1.5] * 4)
    assert loads_gb(halved)[:4] == pytest.approx([0.5] * 4)


def test_other_traffic_on_an_uplink_slows_a_collective():
    traffic = {"disturbances": {"traffic": {"share": 1, "low": 0.5, "high": 0.5}}}
    assert step_s(llm_job([[1, 1]], 2, [1.0], sections=traffic)) == pytest.approx(4 + 1 / 0.5)


def test_a_limit_costs_a_stage_with_slack_only_its_part_of_the_bubble():
    halving = {"power": {"curves": {"a100": {"all": FREE_LIMIT | {"slope": 1}}}}}
    times_s = []
    for powers in ([1, 1], [-1, 1], [1, -1]):
        sim = llm_job([[2]], 2, [0.4, 1.0], sections=halving)
        for _ in range(3):
            act(sim, action([0, 0], powers))
            times_s.append(step_s(sim))
    sends_s = 5 * 2 * 0.01
    assert times_s[2::3] == pytest.approx(np.add([4 + 0.4, 4 + 0.8, 8 + 0.4], sends_s))


@pytest.mark.parametrize("seed", range(20))
def test_any_scatter_of_any_size_runs_and_does_no_more_than_ideal_work(seed):
    rng = np.random.default_rng(seed)
    scenario = paper_scenario([[2, 3], [3]], cluster={"gpus_per_node": 8, "ring_over": "nccl"})
    place = {node: int(n) for node, n in enumerate(rng.integers(9, size=8)) if n}
    name = rng.choice(["llama3-8b", "qwen2.5-32b", "llama3-405b"])
    sim = Simulator(scenario)
    sim.start(hand_placed((name, place), models=models_of(scenario)))
    act(sim, action(rng.integers(3, size=8)))
    sim.advance(50 * sim.jobs["ideal_s"][0])
    assert 0 < sim.totals["work_gpu_s"] < 1.3 * sim.totals["held_gpu_s"]
    assert np.isfinite(list(sim.totals.values())).all()


@pytest.mark.parametrize("nodes", [[0], [0, 1]])
def test_a_stalled_job_waits_and_then_runs(nodes):
    sim, window = Simulator(paper_scenario([[2]])), hand_placed(("gpt2", dict.fromkeys(nodes, 1)))
    window.runs["stalled_until_s"] = 60
    sim.start(window)
    sim.advance(60)
    assert sim.totals["work_gpu_s"] == pytest.approx(0)
    assert sim.jobs["energy_j"][0] == pytest.approx(60 * 95 * len(nodes))
    sim.advance(160)
    assert sim.totals["work_gpu_s"] == pytest.approx(100 * len(nodes))
