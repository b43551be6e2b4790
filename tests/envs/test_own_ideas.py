"""Users' placements, models and GPUs, and batches of mixed scenarios."""

import dataclasses
from contextlib import closing
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import data_equivalence
from gymnasium.vector import SyncVectorEnv

import tf_gym
from tf_gym.scenario.gpus import GPUS
from tf_gym.scenario.models import MODELS

ID = "Thunderfield-v0"


def tiresias_again(job, free):
    """The rule as docs/scheduling.md states it."""
    left, taken, wanted = free.gpus.tolist(), {}, job.gpus
    while wanted:
        if job.largest_tensor_share <= 0.5:
            node = next(node for node, gpus in enumerate(left) if gpus)
        else:
            node = left.index(min((gpus for gpus in left if gpus >= wanted), default=max(left)))
        taken[node] = min(wanted, left[node])
        wanted, left[node] = wanted - taken[node], left[node] - taken[node]
    return taken


def episodes(count=4, **options):
    env, seen = gym.make(ID, **options), []
    env.action_space.seed(0)
    for episode in range(count):
        seen.append(env.reset(options={"episode": episode}))
        seen += [env.step(env.action_space.sample()) for _ in range(6)]
    return seen


def test_a_placement_that_restates_ours_gives_its_episodes_and_is_asked_only_once(brief):
    calls = []

    def counted(job, free):
        calls.append(job)
        return tiresias_again(job, free)

    assert data_equivalence(
        episodes(scenario=brief, placement=counted), episodes(scenario=brief), exact=True
    )
    assert {job.largest_tensor_share > 0.5 for job in calls} == {True, False}
    env = gym.make(ID, scenario=brief, placement=counted)
    env.reset(seed=0)
    calls.clear()
    env.reset(seed=0)
    assert calls == []


def test_a_placement_that_was_changed_gives_a_new_environment_new_episodes(brief):
    @dataclasses.dataclass
    class InOrder:
        order: np.ndarray

        def __call__(self, job, free):
            taken = np.diff(free.gpus[self.order].cumsum().clip(max=job.gpus), prepend=0)
            return dict(zip(self.order, taken, strict=True))

    placement, owners = InOrder(np.arange(8)), []
    for _ in range(2):
        env = gym.make(ID, scenario=brief, placement=placement).unwrapped
        env.reset(seed=1)
        owners.append(env.gpu_owners().tolist())
        placement.order = placement.order[::-1]
    assert owners[0] == owners[1][::-1] != owners[1]


@pytest.mark.parametrize(
    ("answer", "words"),
    [
        (lambda job, free: None, "None, not a dict"),
        (lambda job, free: {}, "0 GPUs in all"),
        (lambda job, free: {-1: job.gpus}, "numbered from 0 to 7"),
        (lambda job, free: {0: 99}, "99 GPUs on node 0, which has 8 free"),
        (lambda job, free: {0: 0.5}, "0.5 GPUs on node 0"),
    ],
)
def test_a_wrong_placement_names_the_job(brief, answer, words):
    with pytest.raises(ValueError, match=rf"Job \d+ \(.* GPUs\) was given .*{words}"):
        gym.make(ID, scenario=brief, placement=answer).reset(seed=0)


def test_a_placement_cannot_change_what_it_is_shown(brief):
    with pytest.raises(ValueError, match="read-only"):
        gym.make(ID, scenario=brief, placement=lambda job, free: free.gpus.fill(8)).reset(seed=0)


@pytest.mark.parametrize("spelt_out", [False, True])
def test_copies_of_a_model_and_a_gpu_give_the_catalogues_results(brief, spelt_out):
    gpu = vars(GPUS["v100"]) | {
        "curves": {f: c.model_dump() for f, c in GPUS["v100"].curves.items()}
    }
    del gpu["fp8"]
    own = {
        "models": {"mine": dataclasses.asdict(MODELS["vgg16"]) if spelt_out else {"like": "vgg16"}},
        "gpus": {"Ours": gpu if spelt_out else {"like": "v100"}},
    }

    def scenario(model, gpu, **tables):
        mix = {"models_by_size": {1: {"resnet50": 1, model: 2, "gpt2": 1}}}
        return tf_gym.load_scenario(brief, {"cluster": {"gpu": gpu}, "workload": mix, **tables})

    copied = scenario("mine", "ours", **own)
    assert data_equivalence(
        episodes(scenario=copied), episodes(scenario=scenario("vgg16", "v100")), exact=True
    )
    env = gym.make(ID, scenario=copied)
    env.reset(seed=0)
    assert "mine" in {job.model for job in env.unwrapped.jobs()}


def test_a_trace_can_name_a_scenarios_model_and_its_figures_count(tmp_path):
    (tmp_path / "jobs.csv").write_text(
        "submit_s,gpus,duration_s,model\n" + "0,1,90000,My-Net\n" * 10
    )
    own = {
        "models": {"mynet": {"like": "gpt2", "compute_s": 0.5}},
        "gpus": {"big": {"like": "a100", "default_w": 1000, "speed": 2}},
        "cluster": {"gpu": "big"},
        "disturbances": {"gpu_spread": 0, "stragglers": {"share": 0}},
    }
    env = gym.make(ID, scenario=own, trace=tmp_path / "jobs.csv").unwrapped
    env.reset(seed=0)
    env.step(env.noop_action())
    # An A100 draws all of its limit on a language model, and so does one stretched to 1,000 W.
    assert [(job.model, round(job.energy_j)) for job in env.jobs()] == [("mynet", 1000)] * 6


@pytest.mark.parametrize(
    ("tables", "words"),
    [
        ({"models": {"gpt2": {"like": "gpt2"}}}, "catalogue has that name"),
        ({"models": {"m": {"like": "gtp2"}}}, "Did you mean 'gpt2'"),
        ({"models": {"m": {"parameters": 1e6}}}, "lacks largest_tensor, batch, compute_s, family"),
        ({"models": {"m": {"like": "gpt2", "largest_tensor": 1e12}}}, "over parameters"),
        ({"gpus": {"g": {"like": "a100", "default_w": 50}}}, "min_w .* is over default_w"),
        (
            {"gpus": {"mine": {"like": "a100"}}, "cluster": {"gpu": "min"}},
            "cluster.gpu.*Did you mean 'mine'",
        ),
    ],
)
def test_a_bad_entry_is_explained(tables, words):
    with pytest.raises(ValueError, match=words):
        tf_gym.load_scenario(tables)


def test_a_mixed_batch_gives_each_environments_own_trajectory(brief):
    cluster = {"pods": 1, "nodes_per_rack": 4, "gpus_per_node": 4}
    scenarios = [
        brief,
        tf_gym.load_scenario(brief, {"cluster": cluster, "control": {"episode_steps": 9}}),
    ]
    placements, keywords = (
        ["hived", tiresias_again, "tiresias"],
        {"observations": "rows", "actions": "discrete"},
    )
    options = [{"scenario": scenarios[i % 2], "placement": placements[i % 3]} for i in range(7)]
    singles = SyncVectorEnv(
        [lambda one=one: gym.make(ID, **one, **keywords) for one in options],
        autoreset_mode="SameStep",
    )
    native = gym.make_vec(
        ID, 7, scenario=scenarios, placement=placements, autoreset_mode="SameStep", **keywords
    )
    actions = [native.action_space.sample() for _ in range(20)]
    ours, theirs = ([envs.reset(seed=5), *map(envs.step, actions)] for envs in (native, singles))
    assert data_equivalence(ours, theirs, exact=True)
    assert np.array_equal(native.action_masks()[3], singles.envs[3].unwrapped.action_masks())
    with pytest.raises(ValueError, match="differ in their racks"):
        tf_gym.load_controller("sb3-ppo", native)


def test_spaces_that_disagree_are_named():
    with pytest.raises(
        ValueError, match=r"'default' at position 0 has 32 nodes.*'small' at position 2 has 8"
    ):
        tf_gym.make_sb3_vec_env(4, scenario=["default", "paper", "small"])


def test_the_importers_and_calibration_take_a_sites_own_gpu(cli, tmp_path):
    site, examples = tmp_path / "site.toml", Path(__file__).parents[2] / "docs" / "examples"
    site.write_text('[cluster]\ngpu = "ours"\n[gpus.ours]\nlike = "v100"\n')
    (tmp_path / "sweep.csv").write_text(
        "power_limit_w,time_s,power_w\n250,10,240\n200,11,195\n150,13,148\n125,15,124\n"
    )
    (tmp_path / "log.csv").write_text("index,power.draw [W]\n0,200 W\n0,210 W\n")
    for command in [
        ("calibrate", "power", tmp_path / "sweep.csv"),
        ("calibrate", "network", examples / "nccl-three-nodes.log"),
        ("import", "telemetry", tmp_path / "log.csv"),
    ]:
        result = cli(*command, "--into", site)
        assert result.code == 0, result.err
    assert list(tf_gym.load_scenario(site).power.curves) == ["ours"]


def test_a_description_comes_back_from_a_worker_with_any_placement(brief):
    def make():
        return gym.make("tf_gym:Thunderfield-v0", scenario=brief, placement=lambda job, free: {})

    with closing(gym.vector.AsyncVectorEnv([make] * 2, context="fork")) as envs:
        actions, _ = tf_gym.load_controller("static", envs).predict(envs.observation_space.sample())
    assert actions in envs.action_space
