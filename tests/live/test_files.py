"""Uplinks' counters, and recordings."""

import json
import resource
import shutil
from contextlib import closing
from unittest import mock

import pytest
from prometheus_client import CollectorRegistry, Counter, start_http_server

from tests.live.test_deciding import SCENARIO, reports
from tf_gym.live.cluster_map import ClusterMap
from tf_gym.live.recording import Recorder, read_recording
from tf_gym.live.uplinks import Counters
from tf_gym.support.errors import InputError


def rates(counters, now_s):
    with mock.patch("tf_gym.live.uplinks.time") as clock:
        clock.monotonic.return_value = now_s
        counters.start()
        return counters.bytes_per_s(30)


def test_an_uplinks_counters_add_up_and_a_reset_or_a_lost_one_is_unknown(tmp_path):
    (listed := tmp_path / "uplinks.toml").write_text(
        'counters = [{uplink = "rack1", source = "a"}, '
        '{uplink = "rack1", source = "b", unit_bytes = 4}]'
    )
    seen, said = [], []
    with closing(Counters(listed, SCENARIO.cluster, said.append)) as counters:
        for now_s, count in (1, 100), (3, 300), (4, 7), (5, "gone"):
            for name in "ab":
                (tmp_path / name).write_text(f"{count}\n")
            seen.append(rates(counters, now_s))
    assert seen == [{}, {1: 500}, {}, {}]
    assert "Cannot read" in said[0]


def test_a_counter_is_read_from_an_exporter_by_its_labels(tmp_path):
    registry = CollectorRegistry()
    sent = Counter("sent_bytes", "", ["port", "switch"], registry=registry)
    server, _ = start_http_server(0, "127.0.0.1", registry)
    (listed := tmp_path / "uplinks.toml").write_text(
        f'[[counters]]\nuplink = "rack0"\nsource = "http://127.0.0.1:{server.server_port}/"\n'
        'metric = "sent_bytes_total"\nlabels = { switch = "leaf" }'
    )
    with closing(Counters(listed, SCENARIO.cluster, pytest.fail)) as counters:
        for now_s in 1, 3:
            for port, switch, size in (1, "leaf", 10), (2, "leaf", 30), (1, "spine", 1000):
                sent.labels(port, switch).inc(size)
            last = rates(counters, now_s)
    server.shutdown()
    server.server_close()
    assert last == {0: 20}


def test_an_unknown_uplink_is_named(tmp_path):
    (listed := tmp_path / "uplinks.toml").write_text('counters = [{uplink="rak0", source="a"}]')
    with pytest.raises(InputError, match="rack0"):
        Counters(listed, SCENARIO.cluster, print)


@pytest.fixture(params=["day.jsonl", "day.jsonl.gz"])
def recorded(tmp_path, request):
    cluster_map = ClusterMap(SCENARIO.cluster, print)
    surveys = [cluster_map.survey(reports(), {0: 4e8}, unix_s) for unix_s in range(3)]
    with closing(Recorder(tmp_path / request.param, SCENARIO, pytest.fail)) as recorder:
        for survey in surveys:
            recorder.add(survey)
        shutil.copy(tmp_path / request.param, tmp_path / f"killed-{request.param}")
    return tmp_path / request.param, surveys


def test_another_controller_is_tried_on_a_recording(recorded, capsys):
    from tf_gym.cli.main import main

    with pytest.raises(SystemExit):
        main(["control", "--recording", str(recorded[0]), "--controller", "all-rack", "--json"])
    steps = [json.loads(line) for line in capsys.readouterr().out.splitlines()]
    assert [(step["unix_s"], step["applied"]) for step in steps] == [(s, False) for s in range(3)]
    assert steps[-1]["jobs"][0]["groups"] == [["node0", "node1"], ["node2", "node3"]]
    assert steps[-1]["other_loads"][0] == pytest.approx(0.5)


def test_a_recording_is_never_overwritten_and_survives_being_cut_short(recorded):
    path, surveys = recorded
    with pytest.raises(InputError, match="exists"):
        Recorder(path, SCENARIO, print)
    assert list(read_recording(path)[1]) == surveys
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.warns(UserWarning, match="incomplete|cut short"):
        assert list(read_recording(path)[1]) == surveys[:2]


def test_a_recording_that_was_never_closed_holds_every_step(recorded):
    path, surveys = recorded
    assert list(read_recording(path.with_name(f"killed-{path.name}"))[1]) == surveys


@pytest.mark.parametrize("name", ["day.jsonl", "day.jsonl.gz"])
@pytest.mark.parametrize("whole_steps", [0, 1])
def test_a_full_disk_leaves_steps_out_of_a_recording_and_nothing_partial(
    tmp_path, name, whole_steps
):
    path, said = tmp_path / name, []
    surveys = [ClusterMap(SCENARIO.cluster, print).survey(reports(), {}, s) for s in range(4)]
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    with closing(Recorder(path, SCENARIO, said.append)) as recorder:
        for survey in surveys[:whole_steps]:
            recorder.add(survey)
        before = path.read_bytes()
        resource.setrlimit(resource.RLIMIT_FSIZE, (len(before) + 40, limits[1]))
        try:
            recorder.add(surveys[2])
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        assert path.read_bytes() == before
        recorder.add(surveys[3])
    assert list(read_recording(path)[1]) == [*surveys[:whole_steps], surveys[3]]
    assert [str(path) in line for line in said] == [True]


def test_a_list_of_no_counters_is_warned_of(tmp_path):
    (listed := tmp_path / "uplinks.toml").write_text("# none yet\n")
    Counters(listed, SCENARIO.cluster, (said := []).append)
    assert "lists no counters" in said[0]


def test_options_that_a_recording_cannot_use_are_refused(recorded, cli):
    result = cli("control", "--recording", recorded[0], "--metrics-port", 9000)
    assert result.code == 2
    assert "Drop --metrics-port" in result.err


def test_a_jobs_name_cannot_forge_a_line_of_the_log(tmp_path, cli):
    survey = ClusterMap(SCENARIO.cluster, print).survey(reports(job="a\nStep 9\x1b[2J"), {}, 0)
    with closing(Recorder(tmp_path / "day.jsonl", SCENARIO, print)) as recorder:
        recorder.add(survey)
    lines = cli("control", "--recording", tmp_path / "day.jsonl", "--controller", "static").out
    assert lines.splitlines()[1:] == [r"Step 1: a\nStep 9\x1b[2J would get the launch ring"]
