"""Counters as real hardware keeps them, and whose traffic they show."""

from contextlib import closing
from unittest import mock

import numpy as np
import pytest

from tests.live.test_deciding import SCENARIO, reports
from tests.live.test_files import rates
from tf_gym import load_scenario
from tf_gym.live.cluster_map import ClusterMap
from tf_gym.live.deciding import Decider
from tf_gym.live.mirror import Mirror
from tf_gym.live.nics import Nics
from tf_gym.live.rates import Rate
from tf_gym.live.survey import JobSurvey, NodeSurvey, SlotSurvey, Survey
from tf_gym.live.uplinks import Counters
from tf_gym.telemetry.readings import Telemetry


@pytest.mark.parametrize(("every_s", "phase_s"), [(3, 0), (4, 1.5), (7, 3), (2.5, 0), (0.001, 0)])
def test_a_steady_load_reads_steady_however_seldom_its_counter_is_refreshed(every_s, phase_s):
    rate = Rate()
    seen = [rate.add(60 * every_s * ((s + phase_s) // every_s), s) for s in range(60)]
    assert None not in seen[15:]
    # At first it cannot tell 2.5 s from 2.
    assert all(r is None or r == pytest.approx(60, rel=0.26) for r in seen)
    assert seen[30:] == pytest.approx([60] * 30, rel=0.03)


@pytest.mark.parametrize(("every_s", "idle_from_s"), [(1, 21), (4, 25)])
def test_a_link_that_falls_idle_reads_0_and_wakes_at_its_true_rate(every_s, idle_from_s):
    rate, sent = Rate(), np.cumsum([0] + [10] * 20 + [0] * 40 + [30] * 20)
    seen = [rate.add(sent[s - s % every_s], s) for s in range(81)]
    assert set(seen[10:idle_from_s]) == {10}
    assert set(seen[idle_from_s:61]) == {0}
    assert set(seen[60 + every_s :]) == {30}


def test_a_slow_energy_counter_gives_no_spike(gpus, records):
    seen = []
    for now_s in range(20):
        records["energy_mj"] = 1 + 310_000 * (now_s - now_s % 4)
        with mock.patch("time.monotonic", return_value=now_s):
            seen.append(gpus.read("a").power_w)
    assert seen == [250] * 8 + [310] * 12


def test_a_slow_uplink_is_compared_with_what_the_job_sent_meanwhile(tmp_path):
    (listed := tmp_path / "uplinks.toml").write_text('counters = [{uplink="rack0", source="a"}]')
    cluster_map, mirror, seen = ClusterMap(SCENARIO.cluster, print), Mirror(SCENARIO), []
    # The job sends 3e8 bytes in every other second, and other traffic takes 0.4 of the uplink.
    own = [3e8 * (s % 2) for s in range(24)]
    sent = np.cumsum(np.add(own, 2e8))
    with closing(Counters(listed, SCENARIO.cluster, pytest.fail)) as counters:
        for s in range(24):
            (tmp_path / "a").write_text(str(sent[s - s % 3]))
            survey = cluster_map.survey(reports(sent=own[s]), rates(counters, s), s)
            with mock.patch("time.monotonic", return_value=s):
                survey = survey.model_copy(update={"uplink_ages_s": counters.ages_s()})
            seen.append(Telemetry(mirror.read(survey)).link["other_load"][4])
    assert seen[6:] == pytest.approx([0.4] * 18)


def card(sysfs, number, **files):
    """Lists a card's devices. Keys are paths, with __ for /."""
    (hardware := sysfs / "pci" / str(number)).mkdir(parents=True)
    for name, text in files.items():
        path = sysfs.joinpath(*(parts := name.split("__")))
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"{text}\n")
        if not (link := sysfs.joinpath(*parts[:2], "device")).exists():
            link.symlink_to(hardware)


RDMA, TCP = "infiniband__r0__ports__1__counters__port_xmit_data", "net__e0__statistics__tx_bytes"
HARDWARE = "infiniband__r0__ports__1__hw_counters__"
SECOND = "infiniband__r0__ports__2__"


@pytest.mark.parametrize(
    ("names", "growth", "fixed", "expected"),
    [
        ([], {TCP: 700}, {RDMA: 5}, 700),
        (["e0"], {RDMA: 100, TCP: 7}, {}, 407),
        (["bond0"], {RDMA: 100, TCP: 7}, {}, 407),
        (["r0"], {RDMA: 100, TCP: 400}, {"net__e0__type": 32}, 400),
        ([], {HARDWARE + "tx_bytes": 900}, {}, 900),
        ([], {HARDWARE + "ip4OutOctets": 30, HARDWARE + "ip6OutOctets": 5}, {}, 35),
        ([], {RDMA: 100}, {SECOND + "state": "1: DOWN"}, 400),
        ([], {RDMA: 100}, {SECOND + "counters__port_xmit_data": "N/A (no PMA)"}, None),
        ([], {}, {HARDWARE + "something_else": 1}, None),
    ],
)
def test_a_card_gives_the_jobs_bytes_or_a_logged_unknown(tmp_path, names, growth, fixed, expected):
    card(tmp_path, 0, **dict.fromkeys(growth, 0), **fixed)
    if names == ["bond0"]:
        (tmp_path / "net/bond0/statistics").mkdir(parents=True)
        (tmp_path / "net/bond0/statistics/tx_bytes").symlink_to(tmp_path / TCP.replace("__", "/"))
        (tmp_path / "net/bond0/lower_e0").symlink_to(tmp_path / "net/e0")
    nics = Nics(names, tmp_path, (said := []).append)
    for now_s in range(3):
        for name, per_s in growth.items():
            (tmp_path / name.replace("__", "/")).write_text(str(per_s * now_s))
        with mock.patch("time.monotonic", return_value=now_s):
            last = nics.sent_bytes_per_s()
    assert last == expected
    assert ["unknown" in line for line in said] == [True] * (expected is None)


def test_a_job_that_its_nics_do_not_show_is_not_other_traffic():
    cluster_map, mirror = ClusterMap(SCENARIO.cluster, print), Mirror(SCENARIO, (said := []).append)
    for s in range(10):
        survey = cluster_map.survey(reports(sent=3e3), {0: 1.5e8, 1: 2.5e8}, s)
        loads = Telemetry(mirror.read(survey)).link["other_load"]
        assert loads[4:6] == pytest.approx([0, 0.2], abs=1e-9)
    assert ["--nic" in line for line in said] == [True]


@pytest.mark.parametrize("has_nics", [False, True])
@pytest.mark.parametrize("tree_share", [0, 0.5, 1])
def test_a_jobs_own_tree_is_not_other_traffic(tree_share, has_nics):
    cluster = {"pods": 1, "racks_per_pod": 4, "nodes_per_rack": 2, "rack_uplink_gbps": 80}
    # In gradients, from drawing both trees of eight nodes. The ring puts 1.75 on every link.
    on_nics, on_uplinks = np.array([1, 2, 2, 2, 2, 2, 2, 1]), np.array([2, 3, 3, 2])
    nics, uplinks = (1e9 * (1.75 + tree_share * (tree - 1.75)) for tree in (on_nics, on_uplinks))
    slots = [SlotSurvey(node=n, gpus=8, first_rank=8 * n, choice=0, busy_share=1) for n in range(8)]
    times = {"gradient_bytes": 1e9, "iteration_s": 1, "wait_s": 0, "best_iteration_s": 1}
    survey = Survey(
        unix_s=0,
        nodes=[NodeSurvey(node=n, sent_bytes_per_s=nics[n]) for n in range(8 * has_nics)],
        jobs=[JobSurvey(launch=0, name="j", slots=slots, may_use_tree=True, **times)],
        uplink_bytes_per_s=dict(enumerate(uplinks + np.array([0, 0, 5e9, 0]))),
    )
    loads = Telemetry(Mirror(load_scenario({"cluster": cluster})).read(survey)).link["other_load"]
    assert loads[8:12] == pytest.approx([0, 0, 0.5, 0], abs=1e-6)


def test_a_job_that_is_only_timed_gets_no_grouping():
    survey = ClusterMap(SCENARIO.cluster, print).survey(reports(can_regroup=False), {}, 0)
    assert Decider(SCENARIO, "all-rack").decide(survey).targets.groupings == {0: {}}


def test_unsorted_ranks_are_named_once():
    cluster_map = ClusterMap(SCENARIO.cluster, (said := []).append)
    for job, ranks in ("a", (3, 2, 0, 1)), ("b", (0, 2, 1, 3)), ("b", (0, 2, 1, 3)):
        cluster_map.survey(reports(ranks, job), {}, 0)
    assert [line[:13] for line in said] == ["Job b's ranks"]
