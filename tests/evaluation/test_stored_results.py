"""What is stored names the files behind it, holds what happened, and survives a full disk."""

import os
import subprocess
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.envs.registration import EnvSpec

import tf_gym
from tf_gym.evaluation.datasets import write_dataset
from tf_gym.evaluation.tensorboard import RunLabels, draw_baseline

SHORT = {"control": {"episode_steps": 8}}
CAP = "time_s,cap_w\n0,{}\n"


def trace(gpus):
    return "submit_s,gpus,duration_s\n" + "".join(f"{i * 60},{gpus},900\n" for i in range(20))


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "store"))


FILES = pytest.mark.parametrize(
    ("settings", "texts"),
    [
        (lambda path: {"workload": {"trace": path}}, (trace(8), trace(4))),
        (lambda path: {"power": {"site_cap": path}}, (CAP.format(90000), CAP.format(80000))),
    ],
    ids=["trace", "cap"],
)


@FILES
def test_the_hash_follows_a_files_contents_and_not_its_path(settings, texts):
    Path("a.csv").write_text(texts[0])
    Path("b.csv").write_text(texts[0])
    a, b = (tf_gym.load_scenario(settings(name)) for name in ("a.csv", "b.csv"))
    assert a.fingerprint() == b.fingerprint()
    Path("b.csv").write_text(texts[1])
    assert a.fingerprint() != b.fingerprint()


@FILES
def test_a_spec_refuses_a_file_that_has_changed(settings, texts):
    Path("a.csv").write_text(texts[0])
    env = gym.make("ThunderfieldSite-v0", scenario=settings("a.csv"))
    spec = EnvSpec.from_json(env.spec.to_json())
    again = gym.make(spec).unwrapped.scenario
    assert (again.fingerprint(), again.sources) == (env.unwrapped.scenario.fingerprint(), {})
    Path("a.csv").write_text(texts[1])
    with pytest.raises(ValueError, match=r"a\.csv has changed"):
        gym.make(spec)


@pytest.mark.parametrize("make", [gym.make, gym.make_vec])
def test_so_does_one_that_was_given_the_trace_by_keyword(make):
    Path("a.csv").write_text(trace(8))
    spec = make("Thunderfield-v0", trace="a.csv").spec
    Path("a.csv").write_text(trace(4))
    with pytest.raises(ValueError, match=r"a\.csv has changed"):
        make(spec)


def test_a_dataset_holds_what_the_environment_gave_and_took():
    minari = pytest.importorskip("minari")
    env = gym.make("Thunderfield-v0", scenario=SHORT)
    action = env.unwrapped.noop_action()

    class Scribbling:
        def predict(self, obs, state=None, **options):
            obs *= 0
            action[:] = (state or 0) / 8
            return action, (state or 0) + 1

    write_dataset("mine-v0", env, Scribbling(), "scribbles", [3], lambda share: None)
    episode = minari.load_dataset("mine-v0")[0]
    assert episode.actions[:, 0].tolist() == [step / 8 for step in range(8)]
    given = [env.reset(options={"episode": 3})[0], *(env.step(one)[0] for one in episode.actions)]
    assert np.array_equal(episode.observations, given)
    # The room that was set aside for the write has been given back.
    assert Path("store/mine-v0/data/main_data.hdf5").stat().st_size < 2 * np.array(given).nbytes


@pytest.mark.parametrize(
    ("command", "most_bytes", "named"),
    [
        ("dataset --controller static --episodes 9", 1_500_000, "main_data.hdf5"),
        ("dataset --controller static --episodes 1", 10, "static-v0"),
        ("plot --controller static --out a.pdf", 5000, "a.pdf"),
    ],
)
def test_a_full_disk_gets_one_line_and_leaves_nothing_partial(command, most_bytes, named):
    pytest.importorskip("minari")
    resource = pytest.importorskip("resource")
    done = subprocess.run(
        [sys.executable, "-m", "tf_gym", *command.split(), "--set", "control.episode_steps=8"],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (most_bytes,) * 2),
        env=os.environ
        | {"PYTHONPATH": str(Path(tf_gym.__file__).parents[1]), "PYTHONDONTWRITEBYTECODE": "1"},
        capture_output=True,
        text=True,
    )
    assert (done.returncode, "Traceback" in done.stderr) == (2, False), done.stderr
    assert done.stderr.splitlines()[-1].startswith("Error: Cannot write")
    assert named in done.stderr.splitlines()[-1]
    left = {path.name for path in Path().rglob("*") if path.is_file()}
    assert left <= {".lock", "namespace_metadata.json"}


def test_runs_share_a_baseline_only_if_they_score_it_alike(tmp_path):
    labels = RunLabels("tuned", "hived", "abc", "val", 0)
    for seed, ratio in (1, 0.9), (2, 0.9), (3, 0.8):
        draw_baseline(tmp_path, labels._replace(seed=seed), {"edp_ratio": ratio}, 100)
    assert len(list((tmp_path / "baselines").iterdir())) == 2
