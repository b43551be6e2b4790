"""Traffic classes, by hand, by their definition and against the testbed's queues."""

import numpy as np
import pytest

from benchmarks.testbed.classes import errors
from benchmarks.testbed.report import link_efficiency
from benchmarks.testbed.store import STORED_CLASSES, Measurements
from tests.sim.helpers import running
from tests.site.helpers import make, newest
from tf_gym.envs.remote import decode
from tf_gym.sim.simulator import hand_placed
from tf_gym.tasks import site
from tf_gym.telemetry.commands import WEIGHTS, Commands


def commands(sim, classes):
    values = np.float32([[0, 0, 0, 1, value] for value in classes])
    return decode(site, sim.read(), values.ravel())


@pytest.mark.parametrize(
    ("classes", "weight"),
    [
        ((-1, -1), 1),
        ((-0.51, -0.5), 1),
        ((-0.5, -0.5), 4),
        ((-0.1, 0.09), 4),
        ((-0.1, 0.1), 16),
        ((0.49, 0.5), 16),
        ((0, 1), 64),
        # Each value is clipped before the mean.
        ((100, -0.5), 16),
    ],
)
def test_the_mean_is_cut_into_weights_and_ties_go_up(classes, weight):
    sim = running([[2]], [0, 1])
    assert Commands(commands(sim, classes)).job["weight"][0] == weight


def test_only_the_nodes_that_a_job_leads_choose_its_class():
    # The second job leads only node 2, and the third none.
    sim = running([[3]], {0: 2, 1: 2}, {1: 1, 2: 2}, {0: 1, 2: 1}, cluster={"gpus_per_node": 3})
    assert Commands(commands(sim, [1, 1, -1])).job["weight"][:3].tolist() == [64, 1, 16]


def test_a_class_divides_an_uplink_from_the_next_iteration():
    sim = running([[2, 2]], [0, 2], [1, 3])
    sim.advance(0.5)
    sim.apply(commands(sim, [1, 0, 1, 0]))
    sim.advance(3.01)
    # A second of compute, and then each sends 1 GB at half of the uplink.
    assert sim.jobs["last_iteration_s"] == pytest.approx([3, 3])
    sim.advance(6.01)
    # The first now gets 0.8 of it, and the second all that is left.
    assert sim.jobs["last_iteration_s"] == pytest.approx([1 + 1 / 0.8, 3])


def test_a_class_waits_for_the_iteration_to_end(engine):
    sim = running([[2]], [0, 1], compute_s=9, control={"engine": engine})
    sim.advance(3)
    sim.apply(commands(sim, [-1, -1]))
    for until_s, weight in (9.4, 16), (10.1, 1):
        sim.advance(until_s)
        assert sim.jobs["weight"] == weight


def test_a_stalled_job_begins_in_the_class_that_it_was_given(engine):
    sim = running([[2]], control={"engine": engine})
    window = hand_placed(("gpt2", {0: 1, 1: 1}))
    window.runs["stalled_until_s"] = 5
    sim.start(window)
    sim.apply(commands(sim, [1, 1]))
    sim.advance(5.1)
    assert (sim.jobs["iterations"], sim.jobs["weight"]) == (0, 64)


@pytest.mark.parametrize(
    ("classes", "shares"),
    [((0, 0, 0), (0.5, 0.5)), ((1, 1, 0), (0.8, 0.2)), ((-1, -1, -0.5), (0.2, 0.8))],
)
def test_jobs_that_always_send_share_a_link_by_weight(engine, classes, shares):
    settings = {"cluster": {"gpus_per_node": 2}, "control": {"engine": engine}}
    sim = running([[3]], [0, 1], [0, 2], compute_s=1e-6, **settings)
    sim.apply(commands(sim, classes))
    sim.advance(1000)
    assert sim.jobs["iterations"] / 1000 == pytest.approx(shares, abs=0.01)


def test_a_discrete_class_is_that_of_the_jobs_first_node(restless):
    env = make(restless, actions="discrete", placement="tiresias")
    nodes, rng, seen = env.num_nodes, np.random.default_rng(0), set()
    assert env.action_space.nvec.tolist() == [3] * nodes + [4] * 2 * nodes
    for episode in range(4):
        index = newest(env, env.reset(options={"episode": 256 * episode})[0])["job_index"]
        firsts = {int(j): np.argmax(index == j) for j in index if j >= 0}
        counted = env.action_masks()[7 * nodes :].reshape(nodes, 4).all(1)
        assert set(np.flatnonzero(counted)) == set(firsts.values())
        action, jobs = env.noop_action(), env.jobs()
        action[2 * nodes :] = chosen = rng.integers(4, size=nodes)
        env.step(action)
        asked = Commands(env._simulation._table(0, "commands")).job["weight"][: len(jobs)]
        assert asked.tolist() == [
            4 ** chosen[firsts[j]] if j in firsts else 16 for j in range(len(jobs))
        ]
        seen |= set(asked.tolist())
    assert len(seen) > 2


def test_a_class_takes_its_share_however_many_jobs_it_holds(engine):
    settings = {"cluster": {"nic_gbps": 80}, "control": {"engine": engine}}
    sim = running([[3, 3]], [0, 3], [1, 4], [2, 5], compute_s=1e-6, **settings)
    sim.apply(commands(sim, [0, -0.5, -0.5] * 2))
    sim.advance(1000)
    assert sim.jobs["iterations"] / 1000 == pytest.approx([0.8, 0.1, 0.1], rel=0.03)


@pytest.mark.parametrize("seed", range(40))
def test_each_job_has_a_link_on_which_it_can_claim_no_more(seed):
    """What defines the shares, checked on random fabrics at moments in the middle of bursts.

    A link takes only so many turns in an event, which can leave a little for the next.
    """
    rng = np.random.default_rng(seed)
    cluster = {"gpus_per_node": 16, "nic_gbps": 12, "rack_uplink_gbps": 14, "pod_uplink_gbps": 16}
    pairs = [sorted(rng.choice(8, 2, replace=False).tolist()) for _ in range(rng.integers(3, 10))]
    sim = running([[2, 2], [2, 2]], *pairs, compute_s=1e-6, cluster=cluster)
    sim.jobs["wanted_weight"] = rng.choice(WEIGHTS, len(pairs))
    for until_s in 30 + rng.uniform(0, 5, 5).cumsum():
        sim.advance(until_s)
        uses = sim.world.use[: sim.world.head["uses"]]
        rate, weight = (sim.jobs[name][uses["job"]] for name in ("rate", "weight"))
        held = set()
        for link in set(uses["link"]):
            here = uses["link"] == link
            sent = np.bincount(weight[here], (rate * uses["bytes"])[here], 65)
            assert sent.sum() <= sim.world.link["capacity"][link] * (1 + 1e-6)
            if sent.sum() > sim.world.link["capacity"][link] * 0.99:
                most = max(sent[w] / w for w in WEIGHTS)
                for u in np.flatnonzero(here):
                    leads_class = rate[u] > rate[here & (weight == weight[u])].max() * 0.99
                    if leads_class and sent[weight[u]] / weight[u] > most * 0.99:
                        held.add(uses["job"][u])
        assert held == set(range(len(pairs)))


def test_real_queues_agree_up_to_four_to_one(engine):
    stored = Measurements.model_validate_json(STORED_CLASSES.read_bytes())
    cases = [one for one in stored.cases if one.case.jobs[0].weight <= 4 * one.case.jobs[1].weight]
    assert len(cases) == 5
    for one in cases:
        bound = 0.1 if one.case.setting == "two rings" else 0.15
        assert np.abs(errors(one, link_efficiency(stored), engine)).max() < bound, one.case
