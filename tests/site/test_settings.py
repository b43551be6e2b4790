"""The id's defaults, its schedules, and what each id refuses."""

import warnings
from pathlib import Path

import gymnasium as gym
import pytest
from gymnasium.envs.registration import EnvSpec

import tf_gym
from tests.site.helpers import SITE, make
from tf_gym import load_scenario
from tf_gym.ids.entry import TRAINED
from tf_gym.importers.cap_schedule import MAX_CHANGES, read_cap_schedule
from tf_gym.scenario.loading import parse_assignments
from tf_gym.support.errors import InputError

CAPS = "time_s,cap_w\n0,30000\n10,25000\n"


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("caps.csv").write_text(CAPS)


def test_unset_arguments_are_the_ids_own():
    env = gym.make(SITE).unwrapped
    assert env.scenario == load_scenario("contended", {"control": {"max_slowdown": 1.1}})
    assert (env.placement, env.description.keywords.reward) == ("whole-nodes", "additive")
    env = make("default", placement="tiresias", reward="ratio")
    assert (env.placement, env.description.keywords.reward) == ("tiresias", "ratio")
    assert env.scenario.cluster.ring_over != "nccl"


def test_a_dict_overlays_the_ids_preset():
    scenario = make({"cluster": {"pods": 1}, "control": {"max_slowdown": 1.3}}).scenario
    assert (scenario.cluster.ring_over, scenario.cluster.pods) == ("nccl", 1)
    assert scenario.control.max_slowdown == 1.3


@pytest.mark.parametrize(
    "given",
    [
        "capped",
        load_scenario("default"),
        load_scenario("heterogeneous"),
        {"power": {"site_cap": {}}},
    ],
)
def test_a_spec_makes_the_same_environment_without_a_warning(given):
    env = make(given)
    with warnings.catch_warnings(action="error"):
        assert gym.make(EnvSpec.from_json(env.spec.to_json())).unwrapped.scenario == env.scenario


def test_a_schedule_is_found_from_its_file_and_from_a_spec(tmp_path, monkeypatch):
    Path("site.toml").write_text(
        '[cluster]\npods = 1\nracks_per_pod = 2\n[power]\nsite_cap = "caps.csv"\n'
    )
    spec = make(
        {"cluster": {"pods": 1, "racks_per_pod": 2}, "power": {"site_cap": "caps.csv"}}
    ).spec
    monkeypatch.chdir(tmp_path.parent)
    for env in make(tmp_path / "site.toml"), gym.make(spec).unwrapped:
        env.reset(options={"episode": 0})
        assert env.step(env.noop_action())[4]["site_cap_w"] == 30000


def test_shares_beside_a_schedule_get_a_warning():
    with pytest.warns(UserWarning, match="power.site_cap.low has no effect"):
        load_scenario({"power": {"site_cap": {"schedule": "caps.csv", "low": 0.6}}})


def test_a_schedule_given_as_a_path_outlasts_a_change_of_notice():
    Path("site.toml").write_text('[power]\nsite_cap = "caps.csv"\n')
    notice = "power.site_cap.notice_s=5"
    for scenario, sets in ("site.toml", [notice]), ("small", ["power.site_cap=caps.csv", notice]):
        cap = load_scenario(scenario, parse_assignments(sets)).power.site_cap
        assert (Path(cap.schedule).name, cap.notice_s) == ("caps.csv", 5)


@pytest.mark.parametrize(
    "text",
    [
        CAPS,
        "cap_w,time_s\n25000,10\n30000,0\n25000,10\n25000,20\n",
        "Caps for May\r\n\r\nTime (s);Cap (W)\r\n0;30000,0\r\n10;25000,0\r\n",
    ],
)
def test_a_schedule_is_read_in_order_as_its_changes(text):
    Path("caps.csv").write_text(text)
    assert [one.tolist() for one in read_cap_schedule("caps.csv", 1)] == [[0, 10], [30000, 25000]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("time_s,cap_w\n", "has no caps"),
        ("time_s,cap_kw\n0,30\n", "cap_w"),
        ("time_s,cap_w\n0,\n", "line 2.*not a number"),
        ("time_s,cap_w\n0,inf\n", "line 2"),
        ("time_s,cap_w\n-1,30000\n", "before the episode's start"),
        ("time_s,cap_w\n0,30000\n0,31000\n", "line 3.*two different caps"),
        ("time_s,cap_w\n256,30000\n", "never act. Its first cap that counts comes at 256 s"),
        ("time_s,cap_w\n1700000000,30000\n", "Count time_s from the episode's start"),
        ("time_s,cap_w\n0,50000\n300,30000\n", "comes at 300 s, after an episode's 256 s"),
        ("time_s,cap_w\n0,41558\n", "never act.*draws at most 41,558 W"),
        # 64 GPUs at 100 W, 222 W of host for each, and 7 switches of 250 W.
        ("time_s,cap_w\n0,22357\n", "below the 22,358 W"),
        pytest.param(CAPS + "20,30000\n" * MAX_CHANGES, "limit of 10,000 rows", id="long"),
    ],
)
def test_a_bad_schedule_is_refused(text, message):
    Path("caps.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        make(load_scenario("small", {"power": {"site_cap": "caps.csv"}}))


@pytest.mark.parametrize(
    ("cap", "message"),
    [
        ({"low": 0.2}, "minimum limit.*Raise low"),
        ({"low": 8, "high": 9}, "every cap would be above"),
        ({"low": 0.9, "high": 0.8}, "Swap them"),
        ({"notice_s": -1}, "notice_s"),
        ("absent.csv", "absent.csv"),
    ],
)
def test_an_impossible_cap_is_refused(cap, message):
    with pytest.raises(InputError, match=message):
        make({"power": {"site_cap": cap}})


@pytest.mark.parametrize(
    "call",
    [
        lambda: gym.make("Thunderfield-v0", scenario="capped"),
        lambda: gym.make_vec("Thunderfield-v0", 2, scenario=["llm", "capped"]),
        lambda: tf_gym.parallel_env(scenario="capped"),
        lambda: tf_gym.compare(["static"], scenario="capped"),
        lambda: gym.make("Thunderfield-v0").unwrapped.build_action(traffic_class=1),
        lambda: tf_gym.load_controller("rule", gym.make("Thunderfield-v0")),
    ],
)
def test_the_first_id_points_to_this_one(call):
    with pytest.raises(InputError, match=SITE):
        call()


def test_this_id_refuses_what_is_not_for_it():
    env = make("small")
    env.reset(options={"episode": 0})
    for call, message in [
        (lambda: tf_gym.load_controller(TRAINED / "ppo", env), "is for Thunderfield-v0"),
        (lambda: env.step([0.0] * 4 * env.num_nodes), "five with a class"),
        (lambda: tf_gym.parallel_env(env=SITE, actions="discrete"), "no discrete actions"),
        (lambda: tf_gym.make_sb3_vec_env(1, env="Site"), "environment id"),
    ]:
        with pytest.raises(InputError, match=message):
            call()
