"""The keywords `observations`, `actions`, `reward` and `hold`, against the plain environment."""

import copy
import itertools

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.envs.registration import EnvSpec
from gymnasium.utils.env_checker import check_env, data_equivalence
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from stable_baselines3.common.env_checker import check_env as check_sb3_env

import tf_gym
from tf_gym.tasks.v0.context.slots import infer_leaders

ID = "Thunderfield-v0"
VALUES = {
    "observations": ("flat", "rows"),
    "actions": ("nodes", "discrete"),
    "reward": ("ratio", "additive"),
    "hold": (1, 4),
}
EVERY = [dict(zip(VALUES, values, strict=True)) for values in itertools.product(*VALUES.values())]
EACH = pytest.mark.parametrize("keywords", EVERY, ids=lambda one: "-".join(map(str, one.values())))
# `default`'s cluster, with jobs that often start and stop.
BUSY = {
    "control": {"episode_steps": 42},
    "workload": {"median_duration_s": 30, "duration_sigma": 1},
}
SUMMED = ("energy_j", "work_gpu_s", "baseline_energy_j", "baseline_work_gpu_s", "cross_rack_bytes")


def started(seed=0, scenario=BUSY, **keywords):
    env = gym.make(ID, scenario=scenario, **keywords).unwrapped
    env.action_space.seed(seed)
    return env, env.reset(seed=seed)[0]


def leaders_of(env):
    """Worked out from who holds which GPU, as docs/environment.md ranks a node's jobs."""
    jobs, leads = {job.job_id: job for job in env.jobs()}, []
    for owners in env.gpu_owners().tolist():
        ranks = [(len(jobs[i].nodes) > 1, owners.count(i), -i) for i in set(owners) - {-1}]
        leads.append(-max(ranks)[2] if ranks else None)
    return np.array([-1 if lead is None else leads.index(lead) for lead in leads])


def rack_leaders_of(env):
    parts = list(zip(leaders_of(env), env.node_rack, strict=True))
    return np.array([parts.index(part) for part in parts])


@EACH
@pytest.mark.filterwarnings("error", "ignore:.*unconventional shape")
def test_both_checkers_pass_and_the_spec_round_trips(brief, keywords):
    env = gym.make(ID, scenario=brief, **keywords)
    check_env(env.unwrapped, skip_render_check=True)
    check_sb3_env(env)
    again, action = gym.make(EnvSpec.from_json(env.spec.to_json())), env.action_space.sample()
    ours, theirs = ((one.reset(seed=3), one.step(action)) for one in (env, again))
    assert data_equivalence(ours, theirs, exact=True)


@EACH
def test_the_batch_is_the_single_environments(brief, keywords):
    mode = AutoresetMode.SAME_STEP if keywords["reward"] == "ratio" else AutoresetMode.NEXT_STEP
    native = gym.make_vec(ID, 3, scenario=brief, autoreset_mode=mode, **keywords)
    singles = SyncVectorEnv(
        [lambda: gym.make(ID, scenario=brief, **keywords)] * 3, autoreset_mode=mode
    )
    native.action_space.seed(0)
    actions = [native.action_space.sample() for _ in range(14)]
    ours, theirs = ([envs.reset(seed=5), *map(envs.step, actions)] for envs in (native, singles))
    assert data_equivalence(ours, theirs, exact=True)


@EACH
def test_no_control_scores_minus_one_for_each_simulated_step(brief, keywords):
    env, _ = started(scenario=brief, **keywords)
    assert env.action_space.contains(env.noop_action())
    steps = [env.step(env.noop_action()) for _ in range(6 if keywords["hold"] == 1 else 2)]
    assert [step[1] for step in steps] == ([-1] * 6 if keywords["hold"] == 1 else [-4, -2])
    assert [step[3] for step in steps[-2:]] == [False, True]


@pytest.mark.parametrize("hold", [1, 5])
def test_additive_rewards_sum_to_the_steps_times_the_episodes_ratio(hold):
    env, _ = started(reward="additive", hold=hold)
    steps = [env.step(env.action_space.sample()) for _ in range(-(-42 // hold))]
    energy, work, baseline_j, baseline_work = (sum(s[4][key] for s in steps) for key in SUMMED[:4])
    ratio = energy / baseline_j * (baseline_work / work) ** 2
    assert abs(ratio - 1) > 0.01
    assert sum(step[1] for step in steps) == pytest.approx(-42 * ratio, rel=1e-12)


@pytest.mark.parametrize("actions", VALUES["actions"])
@pytest.mark.parametrize("reward", VALUES["reward"])
def test_a_hold_is_the_same_action_repeated(actions, reward):
    scenario = tf_gym.load_scenario(BUSY, {"control": {"max_slowdown": 1.02}})
    held, plain = (started(1, scenario, actions=actions, reward=reward, hold=k)[0] for k in (4, 1))
    costs = []
    for length in [4] * 10 + [2]:
        action = held.action_space.sample()
        obs, total, _, truncated, info = held.step(action)
        observations, rewards, _, ends, infos = zip(
            *map(plain.step, [action] * length), strict=True
        )
        expected = infos[-1] | {key: sum(one[key] for one in infos) for key in SUMMED}
        delay = expected["baseline_work_gpu_s"] / expected["work_gpu_s"]
        expected["edp_ratio"] = expected["energy_j"] / expected["baseline_energy_j"] * delay**2
        shares = [one["burst_share"] for one in infos]
        assert min(shares) - 1e-12 <= info["burst_share"] <= max(shares) + 1e-12
        if reward == "additive":
            expected["cost"] = sum(one["cost"] for one in infos)
        assert info == pytest.approx(expected | {"burst_share": info["burst_share"]})
        assert (np.array_equal(obs, observations[-1]), truncated) == (True, ends[-1])
        assert total == pytest.approx(sum(rewards))
        costs.append(info["cost"])
    assert max(costs) > 0


def test_the_additive_cost_is_the_growth_of_each_jobs_lag_beyond_its_budget():
    env, _ = started(2, {"control": {"max_slowdown": 1.1}}, reward="additive")
    before, costs = {}, []
    for step in range(40):
        cost = env.step(env.build_action(power=-1 if step < 20 else 1))[4]["cost"]
        lags = {
            j.job_id: max(0, j.baseline_work_gpu_s - 1.1 * j.work_gpu_s) / j.gpus
            for j in env.jobs()
        }
        assert cost == pytest.approx(sum(max(0, lag - before.get(i, 0)) for i, lag in lags.items()))
        before, costs = lags, [*costs, cost]
    assert np.mean(costs[5:20]) > 5 * np.mean(costs[25:])


def test_a_discrete_action_is_its_leaders_entries_and_the_masks_say_which():
    (discrete, _), (plain, _) = started(actions="discrete"), started()
    for _ in range(42):
        action, leaders, heads = (
            discrete.action_space.sample(),
            leaders_of(plain),
            rack_leaders_of(plain),
        )
        masks = np.split(discrete.action_masks(), [3 * 32])
        for mask, followed in zip(masks, (heads, leaders), strict=True):
            counted = (followed == np.arange(32)) & (leaders >= 0)
            assert mask.reshape(32, -1).tolist() == [
                [True] + [c] * (len(mask) // 32 - 1) for c in counted
            ]
        logits = np.eye(3)[np.where(leaders >= 0, action[heads], 0)]
        power = np.where(leaders >= 0, np.array([1, 0.5, 0, -0.5])[action[32 + leaders]], 1)
        assert data_equivalence(
            discrete.step(action), plain.step(plain.build_action(logits, power)), exact=True
        )


def test_rows_hold_the_scaled_features_and_each_nodes_place():
    (by_row, _), (flat, _) = started(observations="rows"), started()
    names, seen = by_row.row_features, []
    assert len(set(names)) == len(names) == by_row.observation_space.shape[1]
    for _ in range(42):
        action = flat.action_space.sample()
        rows, newest = by_row.step(action)[0], flat.split_observation(flat.step(action)[0])[1][:, 0]
        assert by_row.observation_space.contains(rows)
        assert rows[:, -3:].T.tolist() == [
            *map(list, (flat.node_rack, flat.node_pod, leaders_of(flat)))
        ]
        assert infer_leaders(newest[None]).tolist() == [leaders_of(flat).tolist()]
        seen.append(
            (rows[:, names.index("wait_share")], newest[:, flat.node_features.index("wait_share")])
        )
    assert np.corrcoef(*np.hstack(seen))[0, 1] == pytest.approx(1)


def test_max_episode_steps_counts_actions(brief):
    single, envs = (
        make(ID, scenario=brief, hold=2, max_episode_steps=2) for make in (gym.make, gym.make_vec)
    )
    for env in single, envs:
        env.reset(seed=0)
        steps = [
            env.step(env.unwrapped.noop_action().reshape(env.action_space.shape)) for _ in range(2)
        ]
        assert [(np.sum(step[1]), np.all(step[3])) for step in steps] == [(-2, False), (-2, True)]
    longer = gym.make_vec(ID, scenario=brief, hold=2, max_episode_steps=9)
    assert longer.scenario == single.unwrapped.scenario


@pytest.mark.parametrize("make", [gym.make, gym.make_vec])
@pytest.mark.parametrize(
    ("keywords", "words"),
    [
        ({"observations": "row"}, "observations.*Did you mean 'rows'"),
        ({"actions": 1}, "actions.*Choose from: nodes, discrete"),
        ({"reward": ["ratio"]}, "reward.*Choose from"),
        *(({"hold": hold}, "hold must be a whole number") for hold in (0, 1.5, "4", True, 10**9)),
    ],
)
def test_a_bad_keyword_is_explained(make, keywords, words):
    with pytest.raises(ValueError, match=words):
        make(ID, **keywords)


def test_an_action_of_the_wrong_kind_changes_nothing():
    (discrete, _), (plain, _) = started(actions="discrete", hold=2), started()
    good = discrete.action_space.sample()
    wrong = [plain.noop_action(), good + 0.5, good.astype(np.float32), good - 1, np.full(64, 3)]
    for env, right, actions in (discrete, good, wrong), (plain, plain.noop_action(), [good]):
        untouched = copy.deepcopy(env)
        for action in actions:
            with pytest.raises(ValueError, match=r"shape|integers"):
                env.step(action)
        assert data_equivalence(env.step(right), untouched.step(right), exact=True)


def test_helpers_and_controllers_serve_the_spaces_or_refuse():
    env, obs = started(observations="rows", actions="discrete")
    assert env.build_action([0, 0, 1], 0.5).tolist() == [2] * 32 + [1] * 32
    assert tf_gym.load_controller("all-rack", env).predict(obs)[0].tolist() == [1] * 32 + [0] * 32
    rows, seen = started(observations="rows")
    assert rows.action_space.contains(tf_gym.load_controller("sb3-ppo", rows).predict(seen)[0])
    for call, words in [
        (lambda: env.build_action(power=0.7), "one of"),
        (lambda: env.split_observation(obs), "row_features"),
        (lambda: tf_gym.load_controller("dl-amcc", env), "observations='rows'"),
        (lambda: tf_gym.load_controller("sb3-ppo", env), "actions='discrete'"),
        (lambda: tf_gym.load_controller("tuned", env), "actions='discrete'"),
        (lambda: started()[0].action_masks(), "Only discrete"),
        (lambda: tf_gym.parallel_env(actions="discrete"), "no discrete"),
    ]:
        with pytest.raises(ValueError, match=words):
            call()


def test_each_racks_agent_gets_its_rows():
    racks = tf_gym.parallel_env(scenario=BUSY, observations="rows", reward="additive", hold=3)
    racks.reset(seed=0)
    env, _ = started(observations="rows", reward="additive", hold=3)
    action = env.action_space.sample()
    seen, rewards, *_ = racks.step(dict(zip(racks.agents, np.split(action, 8), strict=True)))
    rows, reward, *_ = env.step(action)
    assert np.array_equal(np.concatenate(list(seen.values())), rows)
    assert racks.observation_space("rack_7").contains(seen["rack_7"])
    assert set(rewards.values()) == {reward}
