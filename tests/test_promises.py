"""What a release must keep: each id's behaviour, the public surface and stored formats.

tests/samples/record.py and v0.py wrote the samples that are not plain to write by hand.
"""

import csv
import json
import shutil

import pytest
import torch

import tf_gym
from tests.samples import record, site_v0, v0
from tests.samples.record import LEARNERS, SAMPLES, actions_of, compare_into, trajectory
from tf_gym.importers.job_tables import write_trace
from tf_gym.importers.trace import read_trace
from tf_gym.live.recording import read_recording

formats = pytest.mark.parametrize("folder", [SAMPLES, SAMPLES / "format-2"], ids=["1", "2"])


@pytest.mark.parametrize("placement", ["tiresias", "hived"])
def test_v0_follows_its_recorded_trajectory(placement):
    recorded = json.loads((SAMPLES / f"trajectory-{placement}.json").read_text())
    played = trajectory(placement)
    for name, values in recorded.items():
        assert played[name] == pytest.approx(values, rel=1e-4, abs=1e-5), (
            f"{name} changed. New dynamics, observations or rewards need a new environment id."
        )


@pytest.mark.parametrize("case", v0.CASES)
def test_v0_plays_its_recorded_episodes(case):
    recorded = json.loads(v0.RECORDING.read_text())[case]
    assert min(recorded["started"] + recorded["ended"]) > 0
    assert (max(recorded["cost"]) > 0) == (case == "budget")
    played = v0.summary(v0.make(case), recorded["episode"][0])
    assert v0.differences(recorded, played, 1e-6) == [], (
        "New dynamics, observations or rewards need a new environment id."
    )


@pytest.mark.parametrize("case", site_v0.CASES)
def test_the_site_id_plays_its_recorded_episodes(case):
    recorded = json.loads(site_v0.RECORDING.read_text())[case]
    played = v0.summary(site_v0.make(case), recorded["episode"][0])
    assert v0.differences(recorded, played, 1e-6) == [], (
        "New dynamics, observations or rewards need a new environment id."
    )


def test_the_public_surface_keeps_the_recorded_one():
    present, files = record.surface(), (record.RELEASED_SURFACE, record.ADDED_SURFACE)
    promised = [line for path in files for line in path.read_text().splitlines()]
    broken = [old for old in promised if not any(record.keeps(line, old) for line in present)]
    assert broken == [], "These were promised, and are changed or gone."
    assert record.unpromised(present, promised) == [], (
        "To promise these: python -m tests.samples.record surface"
    )


@pytest.mark.parametrize(
    ("present", "kept"),
    [
        ("f(a, b=1, *, c=2)", True),
        ("f(a, b=1, d=0, *, e=None, c=2)", True),
        ("f(a, b=1, c=2)", True),
        ("f(a, d=0, b=1, *, c=2)", False),
        ("f(a, *, b=1, c=2)", False),
        ("f(a, b=None, *, c=None)", True),
        ("f(a, b, *, c=2)", False),
        ("f(a, b=1, *, c=2, e)", False),
        ("f(a, b=1)", False),
        ("g(a, b=1, *, c=2)", False),
    ],
)
def test_a_signature_may_gain_optional_parameters_and_nothing_else(present, kept):
    assert record.keeps(present, "f(a, b=1, *, c=2)") == kept


def test_a_stored_scenario_and_its_trace_still_run():
    scenario = tf_gym.load_scenario(SAMPLES / "scenario.toml")
    assert (scenario.cluster.gpus, [rack.pod for rack in scenario.cluster.racks]) == (16, [0, 1])
    assert scenario.power.curves["v100"]["all"].demand_w == 220
    table = tf_gym.replay(["recorded"], ["static"], scenario=scenario, guesses=False)
    assert 4 in table.attrs["per_job"].gpus.tolist()


def rows(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def test_a_stored_trace_is_read_and_written_without_loss(tmp_path):
    write_trace(tmp_path / "trace.csv", read_trace(SAMPLES / "trace.csv"))
    for stored, written in zip(
        rows(SAMPLES / "trace.csv"), rows(tmp_path / "trace.csv"), strict=True
    ):
        del stored["format_version"]
        assert {name: written.get(name, "") for name in stored} == stored


@pytest.mark.filterwarnings("ignore:The episodes come from only")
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
    assert len(set(recorded)) == len(recorded), "A network that ignores its inputs guards nothing."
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
def test_a_stored_run_with_checksums_still_resumes(kind, tmp_path):
    run = shutil.copytree(SAMPLES / "format-2" / kind, tmp_path / kind)
    before = json.loads((run / "controller.json").read_text())["trained_steps"]
    assert tf_gym.train(kind, run, steps=2 * before, resume=True)["trained_steps"] > before


def test_a_stored_recording_is_read_whole():
    path = SAMPLES / "recording.jsonl"
    scenario, surveys = read_recording(path)
    assert tf_gym.load_scenario(scenario).cluster.nodes == 4
    read = [survey.model_dump(mode="json", exclude_unset=True) for survey in surveys]
    assert read == [json.loads(line) for line in path.read_text().splitlines()[1:]]
