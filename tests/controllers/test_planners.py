import copy

import gymnasium as gym
import numpy as np
import pytest

import tf_gym
from tests.sim.helpers import CALM
from tf_gym.controllers.oracle import Oracle
from tf_gym.controllers.planning.limits import SHIFTS
from tf_gym.controllers.planning.rollout import Rollouts
from tf_gym.controllers.planning.search import Search
from tf_gym.envs.replayed import ReplayedCluster
from tf_gym.envs.simulation import episodes_of, simulation_of
from tf_gym.evaluation.episodes import play_episodes
from tf_gym.evaluation.statistics import paired_edp
from tf_gym.sim import exact
from tf_gym.sim.simulator import hand_placed
from tf_gym.sim.state import World
from tf_gym.telemetry.commands import POD_GROUP, RACK_GROUP


def running(*jobs, **control):
    live = ReplayedCluster(tf_gym.load_scenario({"disturbances": CALM, "control": control}))
    live.simulator.start(hand_placed(*jobs))
    return live


def decide(name, live):
    return tf_gym.load_controller(name, live).predict(live.observe())[0].reshape(-1, 4)


def played(name, episodes, **control):
    env = gym.make("Thunderfield-v0", scenario={"control": control}, split="val")
    return play_episodes(env, tf_gym.load_controller(name, env), range(episodes))


def test_the_oracle_trims_the_nodes_that_wait_for_a_straggler_and_tuned_cannot_see_it():
    live = running(("resnet152", dict.fromkeys(range(4), 8)))
    before = decide("tuned", live)
    live.simulator.world.link["strength"][2] = 0.3
    power = decide("oracle", live)[:4, 3]
    assert power[[0, 1, 3]].max() < power[2] - 0.4
    assert np.array_equal(decide("tuned", live), before)


def test_the_oracle_groups_by_pod_when_other_traffic_takes_a_pod_uplink():
    nodes = [0, 1, 4, 5, 16, 17, 20, 21]
    live = running(("gpt-2.7b", dict.fromkeys(nodes, 8)))
    live.simulator.world.link["strength"][32 + 8] = 0.7
    live.simulator.world.link["capacity"][32 + 8] *= 0.3
    live.simulator.adjust(0)  # makes link sharing read the capacity again
    live.act(decide("oracle", live).ravel())
    live.simulator.advance(30)
    # Two groups put 2 (2 - 1) / 2 of the gradient on the uplink; the flat ring puts 1.75.
    uses = live.simulator.world.use
    assert uses["bytes"][uses["link"] == 32 + 8] == pytest.approx([10.8e9])


def test_a_rollout_does_not_see_the_real_future():
    env = gym.make("Thunderfield-v0").unwrapped
    env.reset(seed=0)
    other = copy.deepcopy(env)
    w = World(simulation_of(other).world(0))
    w.link["flip_s"] += 3
    rollouts = Rollouts(env.description.task, exact, simulation_of(env).world(0), 20.0, 1)
    ours, theirs = (
        rollouts.try_action(simulation_of(e).world(0), env.noop_action()) for e in (env, other)
    )
    assert ours.log_edp == theirs.log_edp


@pytest.mark.parametrize("name", ["tuned", "oracle"])
def test_planning_leaves_the_cluster_untouched(name):
    env = gym.make("Thunderfield-v0").unwrapped
    obs, _ = env.reset(seed=1)
    before = episodes_of(env).rows.copy()
    tf_gym.load_controller(name, env).predict(obs)
    assert np.array_equal(episodes_of(env).rows, before)


@pytest.mark.parametrize("name", ["tuned", "oracle"])
def test_an_empty_cluster_gets_a_valid_action(name):
    live = running()
    assert live.action_space.contains(decide(name, live).ravel())


def test_tuned_holds_its_action_while_the_same_jobs_run():
    env = gym.make("Thunderfield-v0").unwrapped
    obs, _ = env.reset(seed=3)
    tuned = tf_gym.load_controller("tuned", env)
    actions = {}
    for _ in range(100):
        action = tuned.predict(obs)[0]
        jobs = tuple(job.job_id for job in env.jobs())
        assert np.array_equal(actions.setdefault(jobs, action), action)
        obs = env.step(action)[0]
    assert len(actions) < 10


@pytest.mark.parametrize("name", ["tuned", "oracle"])
def test_a_job_that_moves_and_keeps_its_id_is_planned_again(name):
    here, there = [0, 1, 4, 5, 16, 17, 20, 21], [8, 9, 12, 13, 24, 25, 28, 29]
    live = ReplayedCluster(tf_gym.load_scenario({"cluster": {"pod_uplink_gbps": 50}}))
    live.simulator.start(hand_placed(("gpt-2.7b", dict.fromkeys(here, 8))))
    controller = tf_gym.load_controller(name, live)
    before = controller.predict(live.observe())[0].reshape(-1, 4)
    live.simulator.stop(0)
    live.simulator.start(hand_placed(("gpt-2.7b", dict.fromkeys(there, 8))))
    after = controller.predict(live.observe())[0].reshape(-1, 4)
    assert (before[there, :3].argmax(1) == RACK_GROUP).all()
    assert (after[there, :3].argmax(1) == POD_GROUP).all()


@pytest.mark.parametrize("name", ["tuned", "oracle"])
def test_a_planner_refuses_a_batch_that_is_not_its_environments(name):
    live = running()
    with pytest.raises(ValueError, match="1 clusters, not 2"):
        tf_gym.load_controller(name, live).predict(np.stack([live.observe()] * 2))


def test_scores_ignore_power_targets_when_that_lever_is_off():
    env = gym.make("Thunderfield-v0", scenario={"control": {"levers": "grouping"}}).unwrapped
    env.reset(seed=0)
    search = Search(simulation_of(env).world(0), True, 1)
    full, cut = (
        search.score(simulation_of(env).world(0), env.build_action(power=p), np.inf)
        for p in (1, -1)
    )
    assert full.choices.any()
    assert np.array_equal(full.choices, cut.choices)
    assert not cut.shifts.any()


def test_scores_show_that_only_a_stragglers_partners_have_slack():
    live = running(("resnet152", dict.fromkeys(range(4), 8)))
    live.simulator.world.link["strength"][2] = 0.3
    shifts = (
        Search(simulation_of(live).world(0), True, 1)
        .score(simulation_of(live).world(0), live.noop_action(), np.inf)
        .shifts
    )
    cut = shifts[:4, SHIFTS.index(-6)]
    assert cut[[0, 1, 3]].max() < cut[2]
    assert not shifts[:, SHIFTS.index(0)].any()


def test_the_oracle_beats_tuned_which_beats_static():
    static, tuned, oracle = (played(name, 24) for name in ("static", "tuned", "oracle"))
    assert paired_edp(tuned, static).high < 1
    assert paired_edp(oracle, tuned).high < 1


@pytest.mark.parametrize("name", ["tuned", "oracle"])
def test_a_slowdown_budget_is_respected(name):
    assert played(name, 6)["worst_job_slowdown"].max() > 1.15
    assert played(name, 6, max_slowdown=1.15)["worst_job_slowdown"].max() <= 1.15


def test_the_oracle_keeps_its_budget_when_no_disturbance_makes_it_plan_again():
    scenario = {"disturbances": CALM, "control": {"max_slowdown": 1.05}}
    env = gym.make("Thunderfield-v0", scenario=scenario, split="val")
    assert 1 < play_episodes(env, Oracle(env), range(6))["worst_job_slowdown"].max() <= 1.05


def test_a_batch_gets_the_actions_of_its_single_environments():
    envs = gym.make_vec("Thunderfield-v0", num_envs=2, scenario="small")
    batch = Oracle(envs).predict(envs.reset(seed=5)[0])[0]
    env = gym.make("Thunderfield-v0", scenario="small")
    assert np.array_equal(Oracle(env).predict(env.reset(seed=6)[0])[0], batch[1])
