"""`planner`, which knows only what a real cluster reports."""

from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest

import tf_gym
from tests.sim.helpers import CALM
from tf_gym.controllers.planning.estimates import Estimates
from tf_gym.envs.replayed import ReplayedCluster
from tf_gym.live.deciding import Decider
from tf_gym.live.recording import read_recording
from tf_gym.scenario.catalogues import gpus_of
from tf_gym.scenario.models import MODELS
from tf_gym.sim.simulator import hand_placed

SHORT = tf_gym.load_scenario("default", {"control": {"episode_steps": 48}})


def steered(model, steps=12, straggling=0.0):
    """A lone job on two nodes under the planner. Returns its memory and the nodes' limits."""
    cluster = ReplayedCluster(tf_gym.load_scenario("small", {"disturbances": CALM}))
    planner, simulator, state = tf_gym.load_controller("planner", cluster), cluster.simulator, None
    simulator.world.link["strength"][0] = straggling
    simulator.start(hand_placed((model, {0: 8, 1: 8})))
    for step in range(steps):
        simulator.advance(step + 1)
        action, state = planner.predict(cluster.observe(), state)
        cluster.act(action)
    return Estimates(state[0].estimates), simulator.world.node["limit_w"][:2]


@pytest.mark.parametrize("model", ["resnet152", "gpt-760m", "deepspeech2"])
def test_it_finds_a_jobs_family_and_its_compute_time_at_full_power(model):
    estimates, _ = steered(model)
    assert list(MODELS.values())[estimates.job[0]["model"]].family == MODELS[model].family
    assert estimates.job[0]["compute_s"] == pytest.approx(MODELS[model].compute_s, rel=0.02)


def test_it_slows_the_node_that_waits_for_a_straggler():
    estimates, limits_w = steered("resnet152", straggling=0.3)
    assert np.exp(estimates.log_pace[0] - estimates.log_pace[1]) == pytest.approx(1.3, rel=0.02)
    assert limits_w[1] < 280 < 340 < limits_w[0]


def test_a_graph_alone_gives_the_action_that_telemetry_does():
    flat, graph, unstarted = (
        gym.make("Thunderfield-v0", scenario=SHORT, observations=kind).unwrapped
        for kind in ("flat", "graph", "graph")
    )
    (obs, _), (seen, _) = (env.reset(options={"episode": 3}) for env in (flat, graph))
    ours = tf_gym.load_controller("planner", flat).predict(obs)[0]
    assert tf_gym.load_controller("planner", unstarted).predict(seen)[0].tolist() == ours.tolist()
    assert ours.reshape(-1, 4)[:, 3].min() < 1


def test_it_runs_from_a_recording():
    scenario, surveys = read_recording(Path(__file__).parents[1] / "samples" / "recording.jsonl")
    decider = Decider(tf_gym.load_scenario(scenario), "planner")
    decisions = [decider.decide(survey) for survey in surveys]
    assert any(one.targets.limits_w or any(one.targets.groupings.values()) for one in decisions)


def misinformed_edp(scenario, factor, episodes):
    """The EDP of a planner whose curves' slopes are all off by a factor, and of `all-rack`.

    Sensors have 5% of noise, of which the planner is not told either.
    """
    curves = {
        family: curve.model_dump() | {"slope": factor * curve.slope, "steep": factor * curve.steep}
        for family, curve in gpus_of(scenario)[scenario.cluster.gpu].curves.items()
    }
    believed = tf_gym.load_scenario(scenario, {"power": {"curves": {scenario.cluster.gpu: curves}}})
    noisy = tf_gym.load_scenario(scenario, {"disturbances": {"sensor_noise": 0.05}})
    env = gym.make("Thunderfield-v0", scenario=noisy, split="val", observations="graph")
    found = []
    for name in "planner", "all-rack":
        controller = tf_gym.load_controller(
            name, gym.make("Thunderfield-v0", scenario=believed, observations="graph")
        )
        total = 0.0
        for episode in range(episodes):
            (obs, info), state, done = env.reset(options={"episode": episode}), None, False
            while not done:
                action, state = controller.predict(obs, state)
                obs, _, _, done, info = env.step(action)
            total += info["episode_edp_ratio"]
        found.append(total / episodes)
    return found


@pytest.mark.parametrize("factor", [0.7, 1.3])
def test_it_beats_all_rack_with_wrong_curves_and_noisy_sensors(factor):
    planned, all_rack = misinformed_edp(SHORT, factor, episodes=6)
    assert planned < all_rack - 0.02


def test_it_keeps_a_budget_without_being_told_any_lag():
    control = {"episode_steps": 64, "lag_known": False, "max_slowdown": 1.04}
    options = {"env": "ThunderfieldSite-v0", "episodes": 4, "split": "val"}
    tight, loose = (
        tf_gym.compare(
            ["planner"], scenario=tf_gym.load_scenario("llm", {"control": one}), **options
        )
        .set_index("controller")
        .loc["planner"]
        for one in (control, control | {"max_slowdown": 2})
    )
    assert tight.edp_ratio < 1
    assert tight.worst_job_slowdown < 1.04 < loose.worst_job_slowdown


def test_a_long_replay_asks_it_only_as_jobs_come_and_go(tmp_path):
    trace = tmp_path / "jobs.csv"
    trace.write_text("submit_s,gpus,duration_s,model\n0,64,90000,gpt-760m\n500,48,50000,vgg16\n")
    table = tf_gym.replay(
        ["fifo"], ["planner", "tuned"], trace=trace, engine="averaged", guesses=False
    )
    saved = table.set_index("controller").kwh_saved
    assert saved["planner"] > 0.5 * saved["tuned"] > 0


def test_the_lag_that_the_site_id_reports_does_not_change_its_plans():
    options = {"env": "ThunderfieldSite-v0", "episodes": 2, "split": "val"}
    told, untold = (
        tf_gym.compare(["planner"], scenario={"control": control}, **options).edp_ratio[0]
        for control in ({"episode_steps": 32}, {"episode_steps": 32, "lag_known": False})
    )
    assert told == untold < 1
