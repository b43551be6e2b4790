import json
import runpy
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch

import tf_gym
from tf_gym.scenario.loading import read_toml
from tf_gym.training.settings import DlAmccSettings, PpoSettings

AGENTS = Path(__file__).parents[2] / "agents"
COMMON = {"variations": [{}], "val_episodes": 1, "episode_steps": 12}
TINY = {
    "ppo": COMMON | {"steps": 144, "envs": 1, "hold_steps": 4, "batch_size": 4},
    "dl-amcc": COMMON | {"steps": 144, "rounds": 3},
}
KINDS = pytest.mark.parametrize("kind", TINY)


def train(kind, out, **options):
    return tf_gym.train(kind, out, **{"scenario": "small", "config": TINY[kind], **options})


def interrupt(_share):
    raise KeyboardInterrupt


def weights(folder):
    return (folder / "weights.safetensors").read_bytes()


def test_ppo_trains_on_its_default_variations(tmp_path):
    config = {key: value for key, value in TINY["ppo"].items() if key != "variations"}
    assert train("ppo", tmp_path / "mixed", config=config | {"batch_size": 256})["trained_steps"]
    stored = json.loads((tmp_path / "mixed" / "run.json").read_text())
    assert "k80" in json.dumps(stored["settings"]["variations"])


@KINDS
def test_an_interrupted_run_resumes_to_the_weights_of_an_unbroken_one(kind, tmp_path, cli):
    steps = train(kind, tmp_path / "whole")["trained_steps"]
    assert steps >= 144
    with pytest.raises(KeyboardInterrupt):
        train(kind, tmp_path / "broken", on_progress=interrupt)
    assert weights(tmp_path / "broken") != weights(tmp_path / "whole")
    result = cli("train", kind, "--out", tmp_path / "broken", "--resume", "--json").json
    assert (result["out"], result["trained_steps"]) == (str(tmp_path / "broken"), steps)
    assert weights(tmp_path / "broken") == weights(tmp_path / "whole")
    env = gym.make("Thunderfield-v0")
    action, _ = tf_gym.load_controller(tmp_path / "broken", env).predict(env.reset(seed=0)[0])
    assert env.action_space.contains(action)


def test_labelling_in_workers_gives_the_same_weights(tmp_path):
    config = TINY["dl-amcc"] | {"rounds": 1, "variations": [{}, {"placement": "hived"}]}
    train("dl-amcc", tmp_path / "serial", config=config)
    train("dl-amcc", tmp_path / "spread", config=config, workers=2)
    assert weights(tmp_path / "serial") == weights(tmp_path / "spread")


def test_a_run_is_never_overwritten_or_resumed_as_another(tmp_path):
    train("ppo", tmp_path)
    before = weights(tmp_path)
    for options, message in [
        ({}, "already exists"),
        ({"resume": True, "seed": 1}, "differs in its seed"),
        ({"resume": True, "scenario": "paper"}, "differs in its scenario"),
        ({"resume": True, "config": TINY["ppo"] | {"clip_range": 0.1}}, "differs in its settings"),
    ]:
        with pytest.raises(ValueError, match=message):
            train("ppo", tmp_path, **options)
    with pytest.raises(ValueError, match="trains ppo"):
        train("dl-amcc", tmp_path, resume=True)
    checkpoint = tmp_path / "checkpoint.pt"
    checkpoint.write_bytes(checkpoint.read_bytes()[:4000])
    with pytest.raises(ValueError, match="cut short"):
        train("ppo", tmp_path, resume=True)
    foreign = {"network": {"0.weight": torch.ones(1)}, "optimiser": {}, "steps": 1, "rounds": 1}
    for damage in (
        lambda path: path.write_text("hello"),
        lambda path: torch.save([1], path),
        lambda path: torch.save(foreign, path),
    ):
        damage(checkpoint)
        with pytest.raises(ValueError, match="cut short or damaged"):
            train("ppo", tmp_path, resume=True)
    checkpoint.unlink()
    with pytest.raises(ValueError, match="replace its trained weights"):
        train("ppo", tmp_path, resume=True, steps=1)
    stored = json.loads((tmp_path / "run.json").read_text())
    (tmp_path / "run.json").write_text(json.dumps(stored | {"settings": None}))
    with pytest.raises(ValueError, match="incomplete"):
        train("ppo", tmp_path, resume=True)
    assert weights(tmp_path) == before


def test_bad_settings_exit_2_and_leave_no_folder(tmp_path, cli):
    config = tmp_path / "config.toml"
    config.write_text("[loss]\nepd = 0\n")
    result = cli("train", "dl-amcc", "--config", config, "--out", tmp_path / "run")
    assert result.code == 2
    assert "Unknown key 'epd'" in result.err
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"workers": 0}, "workers must be"),
        ({"config": 5}, "TOML path or a dict"),
        ({"config": AGENTS / "dl_amcc.toml", "steps": 0}, "^Invalid training settings. steps"),
        ({"config": {"variations": [{}, {"placement": "hive"}]}}, "variation.*'hived'"),
    ],
)
def test_bad_arguments_are_explained_and_leave_no_folder(tmp_path, options, message):
    with pytest.raises(ValueError, match=message):
        train("dl-amcc", tmp_path / "run", **options)
    assert not (tmp_path / "run").exists()


def test_a_default_variation_too_small_for_a_trace_is_named(tmp_path):
    (tmp_path / "jobs.csv").write_text("submit_s,gpus,duration_s\n" + "0,128,3000\n" * 10)
    scenario = tf_gym.load_scenario(trace=tmp_path / "jobs.csv")
    with pytest.raises(ValueError, match=r"variation.*nodes_per_rack.*\[\[variations\]\]"):
        tf_gym.train("ppo", tmp_path / "run", scenario=scenario)


def test_a_config_may_have_keys_in_any_case_and_a_seed_may_be_numpys(tmp_path):
    config = tmp_path / "config.toml"
    config.write_text("Steps = 8\nENVS = 2\nval_episodes = 1\nEpisode_Steps = 4\n[[Variations]]\n")
    result = train("ppo", tmp_path / "run", config=config, seed=np.int64(3))
    assert (result["trained_steps"], result["seed"]) == (30, 3)


@pytest.mark.filterwarnings("ignore:You have specified a mini-batch size")
@pytest.mark.parametrize("nodes", [1, 3])
def test_ppo_trains_on_a_rollout_that_no_batch_size_divides(nodes, tmp_path):
    cluster = {"pods": 1, "racks_per_pod": 1, "nodes_per_rack": nodes}
    config = COMMON | {"steps": 30, "envs": 1, "episode_steps": 4, "batch_size": 2}
    result = train("ppo", tmp_path, scenario={"cluster": cluster}, config=config)
    assert np.isfinite(result["val_edp_ratio"])


@pytest.mark.parametrize(("name", "kind"), [("ppo", PpoSettings), ("dl_amcc", DlAmccSettings)])
def test_the_files_in_agents_hold_the_defaults(name, kind):
    assert kind.parse(read_toml(AGENTS / f"{name}.toml"), name) == kind()


@pytest.mark.parametrize("name", ["ppo", "dl_amcc"])
def test_the_scripts_in_agents_run(name, tmp_path, monkeypatch, capsys):
    config = tmp_path / "tiny.toml"
    config.write_text("steps = 48\nval_episodes = 1\nepisode_steps = 4\n[[variations]]\n")
    options = [
        "--config",
        config,
        "--scenario",
        "small",
        "--out",
        tmp_path / "run",
        "--episodes",
        10,
    ]
    monkeypatch.setattr(sys, "argv", ["train", *map(str, options)])
    runpy.run_path(str(AGENTS / f"train_{name}.py"), run_name="__main__")
    assert capsys.readouterr().out.count(" new ") == 2
