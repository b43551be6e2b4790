"""From agents' reports to Telemetry, and from a controller's action to orders."""

import numpy as np
import pytest

from tf_gym import load_scenario
from tf_gym.ids.registry import entry_of
from tf_gym.live.cluster_map import ClusterMap
from tf_gym.live.deciding import Decider
from tf_gym.live.mirror import Mirror
from tf_gym.live.survey import NodeSurvey, Survey, Targets
from tf_gym.scenario.policy import load_policy
from tf_gym.support.errors import InputError
from tf_gym.telemetry.messages import GpuReport, NodeReport, RankReport
from tf_gym.telemetry.readings import Telemetry

# NICs carry 1e9 bytes a second, and uplinks 0.5e9.
CLUSTER = {"pods": 1, "racks_per_pod": 2, "nodes_per_rack": 2, "gpus_per_node": 1}
SCENARIO = load_scenario({"cluster": CLUSTER | {"nic_gbps": 8, "rack_uplink_gbps": 4}})


def reports(ranks=(0, 1, 2, 3), job="j", sent=None, **changes):
    times = {"gradient_bytes": 2e8, "iteration_s": 2, "wait_s": 0.5, "best_iteration_s": 1.6}
    watts = {"power_w": 300, "limit_w": 400, "default_w": 400, "bounds_w": (250, 400)}
    return {
        node: NodeReport(
            host=f"node{node}",
            token=str(node),
            sent_bytes_per_s=sent,
            gpus=[GpuReport(uuid=f"g{node}", **watts)],
            ranks=[
                RankReport(job=job, name=job, rank=rank, ranks=4, gpu=f"g{node}", **times | changes)
            ],
        )
        for node, rank in enumerate(ranks)
    }


def other_loads(uplinks, **changes):
    survey = ClusterMap(SCENARIO.cluster, print).survey(reports(**changes), uplinks, 0)
    return Telemetry(Mirror(SCENARIO).read(survey)).link["other_load"][4:6].tolist()


def test_what_no_job_explains_on_an_uplink_is_other_traffic():
    # A ring of four sends 2 * 3/4 * 2e8 bytes in 2 s, or 1.5e8 a second, once up each uplink.
    assert other_loads({0: 4e8, 1: 1.5e8}) == pytest.approx([0.5, 0], abs=1e-6)
    # With ranks that alternate between the racks, it goes up each twice.
    assert other_loads({0: 4e8}, ranks=(0, 2, 1, 3)) == pytest.approx([0.2, 0], abs=1e-6)
    # The NICs' own counters are fresher than the timers.
    assert other_loads({0: 4e8}, sent=1e8) == pytest.approx([0.6, 0], abs=1e-6)


def test_power_is_the_gpus_own_reading():
    survey = ClusterMap(SCENARIO.cluster, print).survey(reports(), {}, 0)
    assert (survey.jobs[0].iteration_s, survey.jobs[0].wait_s) == (2, 0.5)
    assert Telemetry(Mirror(SCENARIO).read(survey)).node["power_share"].tolist() == [0.75] * 4


def orders(controller, seen):
    cluster_map = ClusterMap(SCENARIO.cluster, print)
    targets = Decider(SCENARIO, controller).decide(cluster_map.survey(seen, {}, 0)).targets
    return cluster_map.orders(seen, targets)


def test_static_orders_nothing():
    assert not any(o.limits_w or o.groupings for o in orders("static", reports()).values())


def test_a_grouping_goes_by_rank_to_the_node_of_rank_0():
    sent = orders("all-rack", reports(ranks=(2, 0, 1, 3)))
    assert [node for node, order in sent.items() if order.groupings] == [1]
    first, second, third, fourth = sent[1].groupings["j"].groups
    assert first == third != second == fourth


def test_a_target_is_raised_to_what_the_agent_allows():
    cluster_map, seen = ClusterMap(SCENARIO.cluster, print), reports()
    cluster_map.survey(seen, {}, 0)
    sent = cluster_map.orders(seen, Targets({0: 150, 1: 300, 2: 450}, {0: {}}))
    assert [order.limits_w for order in sent.values()] == [{"g0": 250}, {"g1": 300}, {}, {}]


def test_a_job_seen_in_part_and_an_unknown_host_are_left_alone_and_named():
    said = []
    cluster_map = ClusterMap(SCENARIO.cluster, said.append)
    assert not any(cluster_map.survey(reports(ranks=(0, 1, 2)), {}, 0).jobs for _ in range(6))
    assert cluster_map.node_of(NodeReport(host="NODE2.site.example", token="t")) == 2
    assert cluster_map.node_of(NodeReport(host="login", token="t")) is None
    assert "3 of its 4 ranks" in said[0]
    assert "no host login" in said[1]


def test_a_new_job_gets_nothing_that_was_meant_for_the_old_one():
    cluster_map = ClusterMap(SCENARIO.cluster, print)
    targets = Decider(SCENARIO, "all-rack").decide(cluster_map.survey(reports(), {}, 0)).targets
    cluster_map.survey(later := reports(job="next"), {}, 1)
    assert not any(order.groupings for order in cluster_map.orders(later, targets).values())


@pytest.mark.parametrize("name", ["dl-amcc-live", "ppo", "sb3-ppo", "dl-amcc site", "sb3-ppo site"])
def test_learned_controllers_decide_on_any_readings(name):
    controller, _, task = name.partition(" ")
    env = "ThunderfieldSite-v0" if task else None
    decider, cluster_map = (
        Decider(entry_of(env).load_scenario(SCENARIO), controller, env),
        ClusterMap(SCENARIO.cluster, print),
    )
    rng = np.random.default_rng(0)
    for _ in range(20):
        size, iteration_s, wait_s, sent, up = 10.0 ** rng.uniform(
            [0, -6, -6, 0, 0], [13, 4, 4, 13, 13]
        )
        seen = reports(gradient_bytes=size, iteration_s=iteration_s, wait_s=wait_s, sent=sent)
        decision = decider.decide(cluster_map.survey(seen, {0: up}, 0))
        assert all(0 < limit_w < 400 for limit_w in decision.targets.limits_w.values())
        assert np.isfinite(decision.other_loads).all()


def test_a_planner_and_a_reading_from_another_cluster_are_refused():
    with pytest.raises(InputError, match="simulator"):
        Decider(SCENARIO, "oracle")
    with pytest.raises(InputError, match="does not fit"):
        Mirror(SCENARIO).read(Survey(unix_s=0, nodes=[NodeSurvey(node=4)]))


def test_a_target_above_a_low_maximum_takes_the_nearer_of_that_and_no_limit():
    cluster_map, seen = ClusterMap(SCENARIO.cluster, print), reports()
    for report in seen.values():
        report.gpus[0] = report.gpus[0].model_copy(update={"bounds_w": (200, 280)})
    cluster_map.survey(seen, {}, 0)
    sent = cluster_map.orders(seen, Targets({0: 300, 1: 390}, {0: {}}))
    assert (sent[0].limits_w, sent[1].limits_w) == ({"g0": 280}, {})


def test_a_policy_sets_each_jobs_limit_and_the_controller_none():
    rules = [{"qos": "urgent"}, {"tenant": "lab", "min_gpus": 4, "limit_w": 280}]
    decider = Decider(SCENARIO, "all-rack", policy=load_policy({"rules": rules}))
    cluster_map, seen = ClusterMap(SCENARIO.cluster, print), []
    for job, about in enumerate([{"tenant": "LAB"}, {"tenant": "lab", "qos": "urgent"}, {}]):
        told = reports(job=str(job), **about)
        targets = decider.decide(cluster_map.survey(told, {}, 0)).targets
        sent = cluster_map.orders(told, targets._replace(limits_w={2: 250}))
        seen.append((sent[2].limits_w, bool(sent[0].groupings)))
    assert seen == [({"g2": 280}, True), ({}, True), ({}, True)]
