import copy
import itertools
import subprocess
import sys

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.plugins.hparams import metadata

import tf_gym
from tf_gym.evaluation.episodes import episode_numbers, play_episodes
from tf_gym.evaluation.tensorboard import RunLabels
from tf_gym.support.errors import InputError

STEPS = 8
SHORT = {"control": {"episode_steps": STEPS}}
QUICK = {"scenario": SHORT, "episodes": 10, "split": "val"}
QUICK_OPTIONS = ("--set", f"control.episode_steps={STEPS}", "--episodes", 10, "--split", "val")


class Fixed:
    trained_steps = 1234

    def __init__(self, env, power=0.0):
        self.action, self.calls = env.unwrapped.build_action([0, 1, 0], power), []

    def predict(self, obs, state=None, episode_start=None, deterministic=True):
        self.calls.append((obs.ndim, state, episode_start.tolist()))
        return self.action, (state or 0) + 1


def test_sums_equal_those_of_a_plain_gymnasium_loop():
    env = gym.make("Thunderfield-v0", scenario=SHORT, split="val")
    controller = Fixed(env)
    table = play_episodes(env, controller, [4, 5])
    assert controller.calls == 2 * [(1, step or None, [step == 0]) for step in range(STEPS)]
    env.reset(options={"episode": 5})
    infos = [env.step(controller.action)[-1] for _ in range(STEPS)]
    for key in "energy_j", "work_gpu_s", "baseline_energy_j", "baseline_work_gpu_s":
        assert table[1][key] == pytest.approx(sum(info[key] for info in infos))
    assert table["history"].tolist() == [4, 5]


def test_seeds_share_no_episode():
    assert episode_numbers(1_000_000, 0)[-1] < episode_numbers(1, 1)[0]


def test_ratios_agree_with_the_twin_and_with_each_other(tmp_path):
    table = tf_gym.compare({"static": "static", "mine": Fixed}, logdir=tmp_path, **QUICK)
    rows = table.set_index(["placement", "controller"])
    episodes = pd.read_csv(tmp_path / "episodes.csv", dtype={"scenario": str})
    sums = episodes.groupby(["placement", "controller"]).sum().loc["hived", "mine"]
    twin = (
        sums.energy_j / sums.baseline_energy_j * (sums.baseline_work_gpu_s / sums.work_gpu_s) ** 2
    )
    static, mine = rows.loc["hived", "static"], rows.loc["hived", "mine"]
    assert (static.edp_ratio, static.edp_ci95) == (1, [1, 1])
    assert mine.edp_ratio == pytest.approx(twin)
    assert mine.edp_ci95[0] < mine.edp_ratio < mine.edp_ci95[1]
    assert static.edp_vs_first < 1
    assert mine.edp_vs_first == pytest.approx(static.edp_vs_first * mine.edp_ratio)
    assert len(episodes) == 40
    assert set(episodes.scenario) == {tf_gym.load_scenario(SHORT).fingerprint()}
    assert set(episodes.tf_gym_version) == {tf_gym.__version__}


def test_another_baseline_leaves_vs_first_against_static():
    controllers = {"static": "static", "mine": Fixed}
    table = tf_gym.compare(controllers, baseline="mine", placements=["hived"], **QUICK)
    static, mine = table.itertuples()
    assert (mine.edp_ratio, static.edp_vs_first) == (1, 1)
    assert static.edp_ratio == pytest.approx(1 / mine.edp_vs_first)


def test_several_runs_make_one_row_whose_interval_holds_them_all():
    runs = [lambda env, power=power: Fixed(env, power) for power in (-0.5, 0, 0.5)]
    controllers = {"all": runs, "low": runs[0], "high": runs[2]}
    together, low, high = tf_gym.compare(controllers, placements=["hived"], **QUICK).itertuples()
    assert together.runs == 3
    assert together.edp_ci95[0] < high.edp_ratio < low.edp_ratio < together.edp_ci95[1]


def test_workers_equal_serial_even_for_a_random_controller():
    class Random:
        def __init__(self, env):
            self.predict = lambda obs, **_: (env.action_space.sample(), None)

    controllers = {"random": lambda env: Random(env)}
    serial, spread = (tf_gym.compare(controllers, workers=n, **QUICK) for n in (1, 2))
    assert serial.to_dict() == spread.to_dict()


def test_every_run_is_a_flat_line_with_the_same_hparams(tmp_path):
    controllers = {"static": "static", "../a": Fixed, "a": Fixed}
    table = tf_gym.compare(controllers, placements=["hived"], logdir=tmp_path, **QUICK)
    for name, row in zip(["static", "a", "a-2"], table.itertuples(), strict=True):
        run = EventAccumulator(str(tmp_path / "hived" / name)).Reload()
        for tag in "edp_ratio", "edp_vs_first":
            points = [(point.step, point.value) for point in run.Scalars(f"eval/{tag}")]
            assert points == [(step, np.float32(getattr(row, tag))) for step in (0, 1234)]
        start = run.PluginTagToContent("hparams")[metadata.SESSION_START_INFO_TAG]
        hparams = metadata.parse_session_start_info_plugin_data(start).hparams
        assert set(hparams) == set(RunLabels._fields)
        assert hparams["controller"].string_value == row.controller


@pytest.mark.parametrize("split", ["test", "train"])
def test_only_val_lines_go_on_the_chart_of_training_curves(tmp_path, split):
    tf_gym.compare(["static"], placements=["hived"], logdir=tmp_path, **QUICK | {"split": split})
    tags = EventAccumulator(str(tmp_path / "hived" / "static")).Reload().Tags()["scalars"]
    assert {tag.partition("/")[0] for tag in tags} == {f"eval_{split}"}


def test_a_network_asked_for_batches_scores_as_it_does_alone():
    rows = {"together": "dl-amcc", "alone": lambda env: tf_gym.load_controller("dl-amcc", env)}
    table = tf_gym.compare(rows, placements=["tiresias"], **QUICK | {"episodes": 35})
    assert table.edp_ratio[0] == pytest.approx(table.edp_ratio[1], rel=1e-5)
    assert table.edp_ratio[0] < 0.99


def test_rows_that_read_or_copy_the_simulator_are_listed():
    def peeking(look):
        class Peeking(Fixed):
            def __init__(self, env):
                super().__init__(env)
                self.env = env

            def predict(self, *args, **options):
                look(self.env)
                return super().predict(*args, **options)

        return Peeking

    looks = {"copy": copy.deepcopy, "fork": lambda env: env.fork(0), "jobs": lambda env: env.jobs()}
    rows = {name: peeking(look) for name, look in looks.items()}
    rows |= {"tuned": "tuned", "pid": "pid", "ppo": "ppo", "racks": peeking(lambda env: env.graph)}
    table = tf_gym.compare(rows, placements=["hived"], **QUICK)
    assert table.attrs["read_simulator"] == ["copy", "fork", "jobs", "tuned"]


def test_only_a_long_comparison_shows_progress(capsys, monkeypatch):
    clock = itertools.count()
    for seconds_a_look, shown in (0, False), (5, True):
        monkeypatch.setattr("tqdm.std.time", lambda step=seconds_a_look: step * next(clock))
        tf_gym.compare(["pid"], **QUICK)
        assert ("Comparing:" in capsys.readouterr().err) == shown


def test_a_converted_model_samples_when_it_is_asked_to():
    from stable_baselines3 import PPO

    model = PPO("MlpPolicy", gym.make("Thunderfield-v0", scenario="small", hold=2), seed=0)
    env = gym.make("Thunderfield-v0", scenario="small")
    controller, (obs, _) = tf_gym.load_controller(model, env), env.reset(seed=0)
    for deterministic in True, False:
        first, second = (controller.predict(obs, deterministic=deterministic)[0] for _ in range(2))
        assert np.array_equal(first, second) == deterministic


def test_a_name_never_stands_for_another_controllers_weights():
    with pytest.raises(InputError, match="'dl-amcc-live' is for Thunderfield-v0"):
        tf_gym.compare(["dl-amcc-live"], env="ThunderfieldSite-v0")


def test_ctrl_c_keeps_the_finished_rows(tmp_path):
    class Interrupted(Fixed):
        def predict(self, *args, **options):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        tf_gym.compare({"=mine": Fixed, "late": Interrupted}, logdir=tmp_path, **QUICK)
    assert pd.read_csv(tmp_path / "table.csv").controller.tolist() == ["'=mine"]
    assert len(list(tmp_path.rglob("*tfevents*"))) == 1


@pytest.mark.parametrize(("episodes", "words"), [(1, "too few"), (3, "only 3 histories")])
def test_few_histories_are_pointed_out(episodes, words):
    with pytest.warns(UserWarning, match=words):
        tf_gym.compare(["static"], **QUICK | {"episodes": episodes})


@pytest.mark.parametrize(
    ("controllers", "options", "words"),
    [
        ([], {}, "nothing to compare"),
        ({"mine": []}, {}, "nothing to compare"),
        ([Fixed], {}, "needs a label"),
        ({"static": Fixed}, {}, "kept for no control"),
        ({"mine": lambda env: Fixed(env, np.nan)}, {}, "'mine' under tiresias: .*NaN"),
        (["static"], {"baseline": "nobody"}, "Unknown controller 'nobody'"),
        (["static"], {"placements": []}, "no placements"),
        (["static"], {"episodes": 0}, "episodes must be"),
        (["static"], {"seed": -1}, "seed must be"),
    ],
)
def test_bad_requests_are_explained(controllers, options, words):
    with pytest.raises(InputError, match=words):
        tf_gym.compare(controllers, **QUICK | options)


def test_the_reusable_parts_load_no_heavy_library():
    code = (
        "import sys, tf_gym.evaluation.comparison\n"
        "sys.exit(bool({'torch', 'pandas'} & set(sys.modules)))"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


CHATTY = """
import tf_gym
def build(env):
    print("building")
    return tf_gym.load_controller("static", env)
"""


def test_the_command_prints_only_json_and_never_overwrites(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "chatty.py").write_text(CHATTY)
    command = ("compare", *QUICK_OPTIONS, "--controllers", "both=chatty:build+static")
    document = cli(*command, "--json").json
    assert [(row["placement"], row["controller"], row["runs"]) for row in document["rows"]] == [
        ("tiresias", "both", 2),
        ("hived", "both", 2),
    ]
    assert document["logdir"] == "runs/compare-1"
    assert "Saved in runs/compare-2." in cli(*command).out
    again = cli(*command, "--json", "--logdir", "runs/compare-1").json
    assert again["logdir"] == "runs/compare-1/compare-1"


@pytest.mark.parametrize(
    ("option", "value", "words"),
    [
        ("--controllers", "statik", "Did you mean 'static'"),
        ("--controllers", "a=", "LABEL=A"),
        ("--controllers", "a=static,a=zeus", "used twice"),
        ("--placements", "hive", "Did you mean 'hived'"),
        ("--split", "tset", "Unknown split"),
        ("--logdir", __file__, "another log folder"),
    ],
)
def test_the_command_refuses_bad_input_and_leaves_no_run(
    cli, tmp_path, monkeypatch, option, value, words
):
    monkeypatch.chdir(tmp_path)
    result = cli("compare", "--controllers", "static", option, value)
    assert result.code == 2
    assert words in result.err
    assert not list(tmp_path.glob("runs/*"))
