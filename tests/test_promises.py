"""What a release must keep: Thunderfield-v0's behaviour, the public surface and stored formats.

tests/samples/record.py wrote the samples that are not plain to write by hand.
"""

import csv
import json
import shutil

import gymnasium as gym
import pytest

import tf_gym
from tests.samples.record import LEARNERS, SAMPLES, actions_of, compare_into, surface, trajectory
from tf_gym.importers.trace import read_trace, write_trace


@pytest.mark.parametrize("placement", ["tiresias", "hived"])
def test_v0_follows_its_recorded_trajectory(placement):
    recorded = json.loads((SAMPLES / f"trajectory-{placement}.json").read_text())
    played = trajectory(placement)
    for name, values in recorded.items():
        assert played[name] == pytest.approx(values, rel=1e-4, abs=1e-5), (
            f"{name} changed. New dynamics, observations or rewards need a new environment id."
        )


def test_the_public_surface_is_the_recorded_one():
    recorded, present = set((SAMPLES / "surface.txt").read_text().splitlines()), set(surface())
    assert recorded - present == set(), "These were promised, and are changed or gone."
    assert present - recorded == set(), "To promise these: python -m tests.samples.record surface"


def test_a_stored_scenario_and_its_trace_still_run():
    env = gym.make("Thunderfield-v0", scenario=SAMPLES / "scenario.toml", placement="recorded")
    env.reset(seed=0)
    view = env.unwrapped
    assert (view.scenario.cluster.gpus, view.node_pod.tolist()) == (16, [0, 0, 1])
    assert view.scenario.power.curves["v100"]["all"].demand_w == 220
    assert (4, (2,)) in [(job.gpus, job.nodes) for job in view.jobs()]


def rows(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def test_a_stored_trace_is_read_and_written_without_loss(tmp_path):
    write_trace(tmp_path / "trace.csv", read_trace(SAMPLES / "trace.csv"))
    for stored, written in zip(
        rows(SAMPLES / "trace.csv"), rows(tmp_path / "trace.csv"), strict=True
    ):
        assert {name: written.get(name, "") for name in stored} == stored


@pytest.mark.filterwarnings("ignore:The episodes come from only")
def test_a_comparison_still_writes_every_stored_column(tmp_path):
    compare_into(tmp_path)
    for name in ("table.csv", "episodes.csv"):
        stored, written = rows(SAMPLES / name), rows(tmp_path / name)
        assert list(written[0])[: len(stored[0])] == list(stored[0])
        assert (len(written), written[0]["format_version"]) == (len(stored), "1")


@pytest.mark.parametrize("kind", LEARNERS)
def test_stored_weights_still_act_the_same(kind):
    recorded = json.loads((SAMPLES / "actions.json").read_text())[kind]
    assert len(set(recorded)) == len(recorded), "A network that ignores its inputs guards nothing."
    assert actions_of(SAMPLES / kind) == pytest.approx(recorded, abs=1e-5)


@pytest.mark.parametrize("kind", LEARNERS)
def test_a_stored_run_still_resumes(kind, tmp_path):
    run = shutil.copytree(SAMPLES / kind, tmp_path / kind)
    before = json.loads((run / "controller.json").read_text())["trained_steps"]
    assert tf_gym.train(kind, run, steps=2 * before, resume=True)["trained_steps"] > before
