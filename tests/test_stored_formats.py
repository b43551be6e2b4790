"""That what users stored with any release still opens whole.

tests/samples/record.py wrote the samples that are not plain to write by hand. The folder format-N
holds those of the Nth release, in which weights and run folders have version N.
"""

import csv
import json
import shutil
import tomllib

import pytest
import torch

import tf_gym
from tests.samples import record, site_files
from tests.samples.record import LEARNERS, SAMPLES, actions_of, compare_into
from tf_gym.importers.job_tables import write_trace
from tf_gym.importers.trace import read_trace
from tf_gym.live.journal import Journal
from tf_gym.live.prolog import planned_limit_w
from tf_gym.live.recording import read_recording
from tf_gym.live.slurm import SlurmJob
from tf_gym.live.uplinks import Counters
from tf_gym.scenario.policy import load_policy

SECOND, THIRD = SAMPLES / "format-2", SAMPLES / "format-3"
formats = pytest.mark.parametrize("folder", [SAMPLES, SECOND, THIRD], ids="123")
pytestmark = pytest.mark.filterwarnings("ignore:The episodes come from only")


def test_a_stored_scenario_and_its_trace_still_run():
    scenario = tf_gym.load_scenario(SAMPLES / "scenario.toml")
    assert (scenario.cluster.gpus, [rack.pod for rack in scenario.cluster.racks]) == (16, [0, 1])
    assert scenario.power.curves["v100"]["all"].demand_w == 220
    table = tf_gym.replay(["recorded"], ["static"], scenario=scenario, guesses=False)
    assert 4 in table.attrs["per_job"].gpus.tolist()


def rows(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


@pytest.mark.parametrize("path", [SAMPLES / "trace.csv", THIRD / "site.jobs.csv"], ids="12")
def test_a_stored_trace_is_read_and_written_without_loss(path, tmp_path):
    write_trace(tmp_path / "trace.csv", read_trace(path))
    for stored, written in zip(rows(path), rows(tmp_path / "trace.csv"), strict=True):
        del stored["format_version"]
        assert {name: written.get(name, "") for name in stored} == stored


@formats
def test_a_comparison_still_writes_every_stored_column(folder, tmp_path):
    compare_into(tmp_path)
    for name in ("table.csv", "episodes.csv"):
        stored, written = rows(folder / name), rows(tmp_path / name)
        assert list(written[0])[: len(stored[0])] == list(stored[0])
        assert (len(written), written[0]["format_version"]) == (len(stored), "2")


@pytest.mark.parametrize("kind", LEARNERS)
@formats
def test_stored_weights_still_act_the_same(kind, folder):
    recorded = json.loads((folder / "actions.json").read_text())[kind]
    powers = recorded[3::4]
    assert len(set(powers)) == len(powers), "A network that ignores its inputs guards nothing."
    assert actions_of(folder / kind) == pytest.approx(recorded, abs=1e-5)


def test_a_stored_run_still_resumes_from_its_checkpoint(tmp_path):
    kind = "dl-amcc"
    stored, marked = (shutil.copytree(SAMPLES / kind, tmp_path / name) for name in "ab")
    # Starting again would give the same weights, so one copy gets a mark that only it can explain.
    checkpoint = torch.load(marked / "checkpoint.pt", weights_only=True)
    for name, values in checkpoint["network"].items():
        if name.endswith(".bias"):
            values += 0.25
    torch.save(checkpoint, marked / "checkpoint.pt")
    before = json.loads((stored / "controller.json").read_text())["trained_steps"]
    for run in stored, marked:
        assert tf_gym.train(kind, run, steps=2 * before, resume=True)["trained_steps"] > before
    assert actions_of(marked) != pytest.approx(actions_of(stored), abs=0.01)


@pytest.mark.parametrize("kind", LEARNERS)
@pytest.mark.parametrize("folder", [SECOND, THIRD], ids="23")
def test_a_stored_run_with_checksums_still_resumes(kind, folder, tmp_path):
    run = shutil.copytree(folder / kind, tmp_path / kind)
    before = json.loads((run / "controller.json").read_text())["trained_steps"]
    assert tf_gym.train(kind, run, steps=2 * before, resume=True)["trained_steps"] > before


def test_a_stored_recording_is_read_whole():
    path = SAMPLES / "recording.jsonl"
    scenario, surveys = read_recording(path)
    assert tf_gym.load_scenario(scenario).cluster.nodes == 4
    read = [survey.model_dump(mode="json", exclude_unset=True) for survey in surveys]
    assert read == [json.loads(line) for line in path.read_text().splitlines()[1:]]


def holds(whole, part):
    """Whether nested values have every key of some others, and the same values there."""
    if isinstance(part, dict):
        return all(key in whole and holds(whole[key], value) for key, value in part.items())
    if isinstance(part, list):
        return len(whole) == len(part) and all(map(holds, whole, part))
    return whole == part


@pytest.mark.parametrize("name", ["site.toml", "scenario.toml"])
def test_a_stored_scenario_keeps_every_value(name):
    stored = tomllib.loads((THIRD / name).read_text())
    loaded = tf_gym.load_scenario(THIRD / name).model_dump(mode="json")
    if trace := stored["workload"].pop("trace", None):
        assert loaded["workload"]["trace"] == str(THIRD / trace)
    assert holds(loaded, stored)
    assert not holds(loaded, stored | {"cluster": {"gpus_per_node": 5}})


def test_a_stored_policy_and_plan_give_the_same_limits():
    policy = load_policy(THIRD / "policy.toml")
    jobs = ("vision", "serve", "", 4), ("speech", "", "low", 8), ("speech", "", "low", 4)
    rules = [policy.rule_for(*job) for job in jobs]
    assert [(rule.limit_w, rule.pause) for rule in rules] == [
        (None, "never"), (250, None), (312.5, "first"),
    ]  # fmt: skip
    job = SlurmJob(("a",), "", "", "", 8)
    limits_w = [planned_limit_w(THIRD / "plan.csv", job, f"gpu0{n}", None, None) for n in (1, 3)]
    assert limits_w == [250, None]


def keys(values):
    if isinstance(values, list):
        return keys(values[0]) if values else set()
    inner = values.items() if isinstance(values, dict) else ()
    return {(key, *below) for key, value in inner for below in {(), *keys(value)}}


def test_the_commands_still_write_every_stored_column_and_key(tmp_path):
    site_files.write_into(tmp_path)
    record.compare_schedulers_into(tmp_path / "scheduler")
    for name in "plan.csv", "power.csv", "scheduler/table.csv", "scheduler/episodes.csv":
        stored, written = (list(rows(folder / name)[0]) for folder in (THIRD, tmp_path))
        assert written[: len(stored)] == stored
    stored, written = (json.loads((f / "leaderboard.json").read_text()) for f in (THIRD, tmp_path))
    assert ("rows", "llm", "edp_ratio") in keys(stored) <= keys(written)


def test_a_stored_scheduler_still_acts_the_same_and_resumes(tmp_path):
    run = shutil.copytree(THIRD / "scheduler" / "ppo", tmp_path / "ppo")
    recorded = json.loads((THIRD / "actions.json").read_text())["scheduler"]
    assert record.scheduler_actions_of(run) == recorded
    before = json.loads((run / "controller.json").read_text())["trained_steps"]
    assert tf_gym.train("ppo", run, steps=2 * before, resume=True)["trained_steps"] > before


@pytest.mark.parametrize("folder", [SECOND, THIRD], ids="23")
def test_a_stored_journal_lists_the_limits_that_were_found(folder, tmp_path):
    stored = json.loads(
        shutil.copyfile(folder / "limits.json", tmp_path / "limits.json").read_text()
    )
    entries = Journal(tmp_path).read()
    assert {gpu: entry.model_dump(exclude_none=True) for gpu, entry in entries.items()} == stored[
        "gpus"
    ]


def test_a_stored_list_of_counters_reads_its_uplink(tmp_path):
    cluster, warnings = tf_gym.load_scenario(SAMPLES / "scenario.toml").cluster, []
    listed = shutil.copyfile(SECOND / "uplinks.toml", tmp_path / "uplinks.toml")
    counters = Counters(listed, cluster, warnings.append)
    for count in 0, 1000, 2000:
        (tmp_path / "switch.prom").write_text(f'ifHCOutOctets{{ifName="Ethernet49"}} {count}\n')
        counters.start()
        rates = counters.bytes_per_s(5)
    assert (list(rates), warnings) == ([0], [])
