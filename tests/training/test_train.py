import json
import runpy
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from safetensors.numpy import load_file
from stable_baselines3 import PPO

import tf_gym
from tf_gym.controllers.weights import load_weights

AGENTS = Path(__file__).parents[2] / "agents"
COMMON = {"variations": [{}], "val_episodes": 1, "episode_steps": 12}
TINY = {
    "ppo": COMMON | {"steps": 144, "round_steps": 48, "envs": 4, "n_steps": 3},
    "dl-amcc": COMMON | {"steps": 144, "rounds": 3},
}
KINDS = pytest.mark.parametrize("kind", TINY)


def train(kind, out, **options):
    return tf_gym.train(kind, out, **{"scenario": "small", "config": TINY[kind], **options})


def interrupt(_share):
    raise KeyboardInterrupt


def weights(folder):
    return (folder / "weights.safetensors").read_bytes()


def test_one_policy_learns_from_clusters_of_two_sizes(tmp_path):
    other = {"overrides": {"cluster": {"pods": 1}}}
    config = TINY["ppo"] | {"variations": [{}, other], "steps": 480}
    train("ppo", tmp_path / "mixed", config=config)
    train("ppo", tmp_path / "alone", config=config | {"variations": [{}]})
    mixed, alone = (load_weights(tmp_path / name).layers[0][0] for name in ("mixed", "alone"))
    assert not np.array_equal(mixed, alone)
    with pytest.raises(ValueError, match="differ in size"):
        train("ppo", tmp_path / "flat", config=config | {"keywords": {"observations": "flat"}})


@pytest.mark.parametrize("actions", ["nodes", "discrete"])
def test_flat_observations_train_the_stock_policy(actions, tmp_path):
    keywords = {"observations": "flat", "actions": actions}
    result = train("ppo", tmp_path, config=TINY["ppo"] | {"keywords": keywords, "copies": 1})
    assert load_weights(tmp_path).card.kind == "mlp-policy"
    assert 0.5 < result["val_edp_ratio"] < 2


def test_a_budgets_multiplier_rises_and_survives_a_resume(tmp_path):
    scenario = tf_gym.load_scenario("small", {"control": {"max_slowdown": 1.0001}})
    config = TINY["ppo"] | {
        "episode_steps": 48,
        "round_steps": 192,
        "steps": 576,
        "cost_limit": 1e-6,
    }
    train("ppo", tmp_path / "whole", scenario=scenario, config=config)
    with pytest.raises(KeyboardInterrupt):
        train("ppo", tmp_path / "broken", scenario=scenario, config=config, on_progress=interrupt)
    tf_gym.train("ppo", tmp_path / "broken", resume=True)
    whole, broken = (
        load_file(tmp_path / n / "checkpoint.safetensors") for n in ("whole", "broken")
    )
    assert whole["network.prices"] == broken["network.prices"] > 0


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
    files = {path.name for path in (tmp_path / "broken").glob("[!.e]*")}
    assert files == {"run.json", "controller.json", "weights.safetensors", "checkpoint.safetensors"}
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
    checkpoint = tmp_path / "checkpoint.safetensors"
    checkpoint.write_bytes(checkpoint.read_bytes()[:4000])
    with pytest.raises(ValueError, match="cut short"):
        train("ppo", tmp_path, resume=True)
    checkpoint.unlink()
    with pytest.raises(ValueError, match="replace its trained weights"):
        train("ppo", tmp_path, resume=True, steps=1)
    stored = json.loads((tmp_path / "run.json").read_text())
    (tmp_path / "run.json").write_text(json.dumps(stored | {"settings": None}))
    with pytest.raises(ValueError, match="incomplete"):
        train("ppo", tmp_path, resume=True)
    assert weights(tmp_path) == before


@KINDS
def test_a_trace_that_has_changed_is_refused_on_resuming(kind, tmp_path):
    trace, header = tmp_path / "jobs.csv", "submit_s,gpus,duration_s\n"
    trace.write_text(whole := header + "".join(f"{60 * n},16,3000\n" for n in range(20)))
    train(kind, tmp_path / "run", scenario=tf_gym.load_scenario("small", trace=trace))
    trace.write_text(whole.replace("3000", "4000"))
    with pytest.raises(ValueError, match=r"jobs\.csv, whose contents have changed"):
        tf_gym.train(kind, tmp_path / "run", resume=True, steps=200)
    trace.write_text(whole)
    assert tf_gym.train(kind, tmp_path / "run", resume=True, steps=200)["trained_steps"] >= 200


def test_a_variation_keeps_its_own_length_of_episode(tmp_path):
    longer = {"overrides": {"control": {"episode_steps": 20}}}
    config = TINY["dl-amcc"] | {"variations": [longer], "rounds": 1}
    assert train("dl-amcc", tmp_path, config=config, steps=1)["trained_steps"] == 20


def test_a_run_that_diverges_keeps_its_last_sound_files(tmp_path, monkeypatch):
    train("ppo", tmp_path)
    before = {path: path.read_bytes() for path in tmp_path.glob("*.safetensors")}
    monkeypatch.setattr(PPO, "train", lambda model: model.policy.offset.data.fill_(np.nan))
    with pytest.raises(ValueError, match="diverged"):
        train("ppo", tmp_path, resume=True, steps=150)
    assert {path: path.read_bytes() for path in before} == before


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
        tf_gym.train("dl-amcc", tmp_path / "run", scenario=scenario)


def test_a_config_may_have_keys_in_any_case_and_a_seed_may_be_numpys(tmp_path):
    config = tmp_path / "config.toml"
    config.write_text("Steps = 8\nENVS = 2\nval_episodes = 1\nEpisode_Steps = 4\n[[Variations]]\n")
    result = train("ppo", tmp_path / "run", config=config, seed=np.int64(3))
    assert (result["trained_steps"], result["seed"]) == (192, 3)


@pytest.mark.parametrize("line", ["hold_steps = 3", "power_noise = 0.1", "inputs.frames = 1"])
def test_a_setting_of_paired_trials_names_the_upgrade_step(line, tmp_path):
    (tmp_path / "old.toml").write_text(f"{line}\n")
    with pytest.raises(ValueError, match=rf"has no {line[:6]}.*agents/ppo.toml"):
        train("ppo", tmp_path / "run", config=tmp_path / "old.toml")


@KINDS
def test_the_files_in_agents_hold_the_defaults(kind, tmp_path, monkeypatch):
    def stop(folder, recipe, *_):
        raise StopIteration(recipe.settings)

    monkeypatch.setattr("tf_gym.training.train.TrainingRun", stop)
    found = []
    for config in None, AGENTS / f"{kind.replace('-', '_')}.toml":
        with pytest.raises(StopIteration) as stopped:
            tf_gym.train(kind, tmp_path, config=config)
        found.append(stopped.value.value)
    assert found[0] == found[1]


def test_the_dl_amcc_script_runs(tmp_path, monkeypatch, capsys):
    options = "--steps 64 --rounds 2 --scenario small --episodes 10 --out"
    monkeypatch.setattr(sys, "argv", ["train", *options.split(), str(tmp_path / "run")])
    runpy.run_path(str(AGENTS / "train_dl_amcc.py"), run_name="__main__")
    assert capsys.readouterr().out.count(" new ") == 2
