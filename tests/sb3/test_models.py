"""From an SB3 model to a row of a comparison."""

import functools
import json

import gymnasium as gym
import numpy as np
import pytest
import torch
from stable_baselines3 import A2C, PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.plugins.hparams import metadata

import tf_gym
from tf_gym.controllers.network import Network
from tf_gym.controllers.weights import load_weights
from tf_gym.evaluation.episodes import play_episodes
from tf_gym.sb3 import ClusterPolicy, EdpCallback, PairedEpisodes, as_controller, save_run

ID = "Thunderfield-v0"
WORKLOAD = {"median_duration_s": 20, "duration_sigma": 1}
SHORT = tf_gym.load_scenario({"control": {"episode_steps": 14}, "workload": WORKLOAD})
QUICK = {"scenario": SHORT, "placements": ["tiresias"], "episodes": 10, "split": "val"}
KEYWORDS = {"observations": "rows", "actions": "discrete", "reward": "additive", "hold": 4}


def untrained(policy=ClusterPolicy, wrap=lambda venv: venv, tensorboard_log=None, **keywords):
    """A model whose actions vary with its observations."""
    venv = wrap(tf_gym.make_sb3_vec_env(4, scenario=SHORT, **KEYWORDS | keywords))
    model = PPO(
        policy, venv, n_steps=4, batch_size=16, n_epochs=1, seed=0, tensorboard_log=tensorboard_log
    )
    last = model.policy.actor[-1] if policy is ClusterPolicy else model.policy.action_net
    last.weight.data *= 100
    return model


def sums(env, controller):
    return play_episodes(env, controller, range(4))[["energy_j", "work_gpu_s"]].tolist()


@pytest.mark.parametrize("policy", [ClusterPolicy, "MlpPolicy"])
@pytest.mark.parametrize("actions", ["discrete", "nodes"])
def test_a_loaded_model_acts_on_the_plain_environment_as_on_its_own(policy, actions, tmp_path):
    untrained(policy, actions=actions).save(tmp_path / "model")
    model, plain = PPO.load(tmp_path / "model"), gym.make(ID, scenario=SHORT)
    for hold in None, 1:
        own = gym.make(ID, scenario=SHORT, **KEYWORDS | {"actions": actions, "hold": hold or 4})
        converted = tf_gym.load_controller(as_controller(model, hold=hold), plain)
        assert np.array(sums(plain, converted)) == pytest.approx(
            np.array(sums(own, model)), rel=1e-4
        )


def test_a_bare_model_is_refused_and_a_row_of_models_is_converted():
    model = untrained()
    with pytest.raises(ValueError, match=r"hold=4.*as_controller"):
        tf_gym.compare({"mine": lambda env: model}, **QUICK)
    with pytest.warns(UserWarning, match="identically.*may be copies"):
        table = tf_gym.compare({"a": as_controller(model), "b": [model, model]}, workers=2, **QUICK)
    assert table.edp_ratio[0] == pytest.approx(table.edp_ratio[1])
    assert table.edp_ratio[0] != 1


def test_a_run_folder_gives_the_models_figures_and_fits_any_size(tmp_path):
    model = untrained().learn(16)
    save_run(model, tmp_path)
    table = tf_gym.compare({"model": model, "folder": tmp_path}, **QUICK)
    assert table.edp_ratio[0] == table.edp_ratio[1]
    card = json.loads((tmp_path / "controller.json").read_text())
    assert (card["format_version"], card["trained_steps"], card["keywords"]) == (3, 64, KEYWORDS)
    small = gym.make(ID, scenario="small")
    assert small.action_space.contains(
        tf_gym.load_controller(tmp_path, small).predict(small.reset()[0])[0]
    )
    with pytest.raises(ValueError, match="already holds"):
        save_run(model, tmp_path)


@pytest.mark.parametrize("actions", ["discrete", "nodes"])
@pytest.mark.parametrize("observations", ["flat", "rows"])
def test_a_stock_policys_run_folder_acts_as_the_model(observations, actions, tmp_path):
    model = untrained("MlpPolicy", observations=observations, actions=actions)
    save_run(model, tmp_path)
    obs, network = model.env.reset(), Network(load_weights(tmp_path))
    for given in obs, obs[1]:
        expected = model.predict(given, deterministic=True)[0]
        np.testing.assert_allclose(network.predict(given)[0], expected, atol=1e-4)
    table = tf_gym.compare({"model": model, "folder": tmp_path}, **QUICK)
    assert table.edp_ratio[0] == pytest.approx(table.edp_ratio[1], rel=1e-3)
    with pytest.raises(ValueError, match="scenario that it was trained on"):
        tf_gym.compare([tmp_path], **QUICK | {"scenario": "small"})


@pytest.mark.parametrize("policy", [ClusterPolicy, "MlpPolicy"])
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_diverged_weights_are_not_saved(policy, value, tmp_path):
    model = untrained(policy)
    next(p for p in model.policy.parameters() if p.ndim == 2).data[0, 0] = value
    with pytest.raises(ValueError, match="diverged"):
        save_run(model, tmp_path)
    assert not list(tmp_path.glob("[!.]*"))


def test_a_model_that_a_run_folder_would_change_is_refused(tmp_path):
    normalised = untrained("MlpPolicy", VecNormalize, observations="flat").learn(16)
    gelu = PPO(ClusterPolicy, untrained().env, policy_kwargs={"activation_fn": torch.nn.GELU})
    for model in normalised, gelu:
        with pytest.raises(ValueError, match=r"model\.save"):
            save_run(model, tmp_path)


def test_a_zip_needs_leave_to_run_its_pickles(cli, tmp_path):
    model = A2C(ClusterPolicy, tf_gym.make_sb3_vec_env(2, scenario="small", **KEYWORDS), seed=0)
    model.save(tmp_path / "model.zip")
    options = ("--scenario", "small", "--episodes", 10, "--placements", "hived", "--split", "val")
    command = (
        "compare",
        "--controllers",
        tmp_path / "model.zip",
        "--logdir",
        tmp_path / "log",
        *options,
    )
    refused = cli(*command)
    assert (refused.code, "--allow-pickle" in refused.err) == (2, True)
    expected = tf_gym.compare(
        {"m": model}, scenario="small", episodes=10, placements="hived", split="val"
    )
    assert (
        cli(*command, "--allow-pickle", "--json").json["rows"][0]["edp_ratio"]
        == expected.edp_ratio[0]
    )
    (tmp_path / "model.zip").write_bytes(b"PK")
    assert "damaged" in cli(*command, "--allow-pickle").err


def test_normalised_observations_need_their_statistics(tmp_path):
    model = untrained(
        "MlpPolicy", VecNormalize, observations="flat", actions="nodes", hold=1
    ).learn(32)
    model.save(tmp_path / "model")
    loaded, statistics = PPO.load(tmp_path / "model"), model.get_vec_normalize_env()
    for row in loaded, lambda env: loaded:
        with pytest.raises(ValueError, match="normalised"):
            tf_gym.compare({"mine": row}, **QUICK)
    table = tf_gym.compare(
        {"live": model, "loaded": as_controller(loaded, statistics)}, workers=2, **QUICK
    )
    assert table.edp_ratio[0] == table.edp_ratio[1]


def test_a_model_trained_behind_a_wrapper_is_scored_behind_it():
    wrap = functools.partial(gym.wrappers.FrameStackObservation, stack_size=2)
    model = PPO("MlpPolicy", wrap(gym.make(ID, scenario=SHORT, **KEYWORDS)), seed=0)
    with pytest.raises(ValueError, match="wrapper"):
        tf_gym.compare({"mine": model}, **QUICK)
    table = tf_gym.compare(
        {"mine": model}, wrappers={"mine": wrap}, keywords={"mine": KEYWORDS}, **QUICK
    )
    own = wrap(gym.make(ID, scenario=SHORT, split="val", **KEYWORDS))
    episodes = table.attrs["per_episode"].query("controller == 'mine'")
    assert episodes[["energy_j", "work_gpu_s"]][:4].to_records(index=False).tolist() == sums(
        own, model
    )


def test_a_model_that_every_rack_shares_is_given_each_racks_part():
    racks = tf_gym.parallel_env(scenario=SHORT, split="val", observations="rows", hold=2)
    one = gym.make(
        ID, scenario={"cluster": {"pods": 1, "racks_per_pod": 1}}, observations="rows", hold=2
    )
    model = PPO("MlpPolicy", one, seed=0)
    seen, _ = racks.reset(options={"episode": 0})
    energy_j = 0
    while racks.agents:
        seen, *_, infos = racks.step(
            {a: model.predict(seen[a], deterministic=True)[0] for a in seen}
        )
        energy_j += infos["rack_0"]["energy_j"]
    played = tf_gym.compare({"mine": model}, **QUICK).attrs["per_episode"]
    assert played.query("controller == 'mine'").energy_j.iloc[0] == pytest.approx(energy_j)


@pytest.mark.parametrize("actions", ["discrete", "nodes"])
def test_the_log_probability_is_that_of_the_entries_that_count(actions):
    model = untrained(actions=actions)
    model.policy.actor[-1].weight.data /= 30
    obs = torch.as_tensor(model.env.reset()[:1])
    with torch.no_grad():
        drawn, _, logs = model.policy(obs)
        assert model.policy.evaluate_actions(obs, drawn)[1] == pytest.approx(logs, abs=1e-4)
        if actions == "discrete":
            counted = np.split(model.env.env_method("action_masks")[0], [96])
            ignored = ~np.concatenate([counted[0][1::3], counted[1][1::4]])
            drawn[0, ignored] = (drawn[0, ignored] + 1) % 3
            assert model.policy.evaluate_actions(obs, drawn)[1] == pytest.approx(logs)
            return
        # Against torch's own normal distribution, with the covariance written out.
        means = model.policy(obs, deterministic=True)[0]
        moved, leaders = means.clone(), obs[0, :, -1]
        moved[:, 3::4] = drawn[:, 3::4]
        held = leaders >= 0
        covariance = 0.15**2 * torch.eye(32) + 0.2**2 * (leaders == leaders[:, None])
        normal = torch.distributions.MultivariateNormal(
            means[0, 3::4][held], covariance[held][:, held]
        )
        expected = normal.log_prob(moved[0, 3::4][held]) - normal.log_prob(normal.mean)
        change = (
            model.policy.evaluate_actions(obs, moved)[1]
            - model.policy.evaluate_actions(obs, means)[1]
        )
        assert change.item() == pytest.approx(expected.item(), abs=1e-3)


def test_the_policy_says_what_it_needs():
    with pytest.raises(ValueError, match="observations='rows'"):
        untrained(observations="flat")
    with pytest.raises(ValueError, match="norm_obs=False"):
        untrained(wrap=VecNormalize).learn(16)


def test_copies_play_one_episode_and_are_paid_for_beating_each_other():
    venv = PairedEpisodes(
        tf_gym.make_sb3_vec_env(4, scenario=SHORT, placement=["hived", "tiresias"]), 2
    )
    venv.seed(3)
    venv.reset()
    actions = np.array([venv.env_method("build_action", power=power)[0] for power in (1, 1, -1, 1)])
    for _ in range(30):
        obs, rewards, _, infos = venv.step(actions)
        assert np.array_equal(obs[1], obs[3])
        assert infos[0]["baseline_energy_j"] == infos[2]["baseline_energy_j"]
        assert rewards.tolist() == pytest.approx([-rewards[2], 0, rewards[2], 0], abs=1e-4)
        assert np.sign(rewards[0]) == np.sign(infos[2]["edp_ratio"] - 1)
    with pytest.raises(ValueError, match="different scenarios or placements"):
        PairedEpisodes(tf_gym.make_sb3_vec_env(4, placement=["hived", "tiresias"]), 4)


@pytest.mark.parametrize("native", [True, False])
def test_the_callback_draws_the_run_and_the_baselines_against_simulated_steps(tmp_path, native):
    singles = lambda _: make_vec_env(ID, 4, env_kwargs={"scenario": SHORT, **KEYWORDS})  # noqa: E731
    model = untrained(
        wrap=(lambda venv: venv) if native else singles, tensorboard_log=str(tmp_path)
    )
    callback = EdpCallback(episodes=10, every=128)
    model.learn(80, callback)

    def curve(pattern="PPO_1"):
        (folder,) = tmp_path.glob(pattern)
        points = EventAccumulator(str(folder)).Reload().Scalars("eval/edp_ratio")
        return [point.step for point in points], [point.value for point in points]

    rows = {"last": model, "best": callback.best_path, "all-rack": "all-rack", "tuned": "tuned"}
    last, best, by_rack, tuned = tf_gym.compare(rows, allow_pickle=True, **QUICK).edp_ratio
    steps, values = curve()
    assert steps == [0, 128, 256, 320]
    assert (values[-1], min(values)) == pytest.approx((last, best), rel=1e-5)
    for name, ratio in ("static", 1), ("all-rack", by_rack), ("tuned", tuned):
        assert curve(f"baselines/{name}-*") == ([0, 320], pytest.approx([ratio] * 2))


def test_normalising_rewards_alone_needs_no_statistics(tmp_path):
    wrap = functools.partial(VecNormalize, norm_obs=False)
    model = untrained("MlpPolicy", wrap, observations="flat", actions="nodes", hold=1).learn(32)
    model.save(tmp_path / "model.zip")
    rows = {"bare": lambda env: model, "zip": tmp_path / "model.zip"}
    assert tf_gym.compare(rows, allow_pickle=True, **QUICK).edp_ratio.nunique() == 1


def test_the_policy_and_the_callback_work_behind_a_wrapper_that_adds_a_feature():
    def wrap(env):
        space = gym.spaces.Box(-99, 99, (32, 279))
        return gym.wrappers.TransformObservation(
            env, lambda rows: np.insert(rows, -3, 50, 1), space
        )

    model = PPO(
        ClusterPolicy,
        wrap(gym.make(ID, scenario=SHORT, **KEYWORDS)),
        n_steps=8,
        batch_size=8,
        seed=0,
    )
    model.policy.actor[-1].weight.data *= 100
    with pytest.raises(ValueError, match="wrapper="):
        model.learn(0, EdpCallback(10))
    model.learn(0, callback := EdpCallback(10, wrapper=wrap))
    table = tf_gym.compare(
        {"mine": model}, wrappers={"mine": wrap}, keywords={"mine": KEYWORDS}, **QUICK
    )
    assert callback.best_edp_ratio == table.edp_ratio[0] != 1
    with pytest.raises(ValueError, match="all its keywords"):
        tf_gym.compare({"mine": model}, wrappers={"mine": wrap}, **QUICK)


def test_compares_keywords_go_over_a_models_own():
    model = untrained(actions="nodes")
    rows = {"asked": model, "converted": as_controller(model, hold=1), "own": model}
    asked, converted, own = tf_gym.compare(rows, keywords={"asked": {"hold": 1}}, **QUICK).edp_ratio
    assert asked == converted != own


def test_two_exports_weights_cannot_be_swapped(tmp_path):
    model = untrained()
    save_run(model, tmp_path / "a")
    save_run(model.learn(16), tmp_path / "b")
    (tmp_path / "b" / "weights.safetensors").replace(tmp_path / "a" / "weights.safetensors")
    with pytest.raises(ValueError, match="another run's"):
        tf_gym.compare([tmp_path / "a"], **QUICK)


def test_runs_differ_in_their_hparams_and_share_their_baselines(tmp_path):
    shown = []
    for number, policy in enumerate([ClusterPolicy, "MlpPolicy"], 1):
        model = untrained(policy, tensorboard_log=str(tmp_path), hold=number)
        model.learn(16, EdpCallback(2, baselines=["all-rack"]))
        events = EventAccumulator(str(tmp_path / f"PPO_{number}")).Reload()
        (content,) = events.PluginTagToContent("hparams").values()
        shown.append(metadata.parse_session_start_info_plugin_data(content).hparams)
    assert [row["policy"].string_value[:7] for row in shown] == ["Cluster", "ActorCr"]
    assert [row["keywords"].string_value[-6:] for row in shown] == ["hold=1", "hold=2"]
    assert shown[0]["learning_rate"].number_value == 3e-4
    assert len(list(tmp_path.rglob("all-rack*"))) == 1
