"""`observations="graph"`, against what the environment says through its other names."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env, data_equivalence
from stable_baselines3 import PPO
from stable_baselines3.common import env_checker

import tf_gym
from tf_gym.envs.view import pick
from tf_gym.tasks.graph import as_telemetry
from tf_gym.telemetry.readings import Telemetry

IDS = pytest.mark.parametrize("env_id", ["Thunderfield-v0", "ThunderfieldSite-v0"])


def played(env, steps=4):
    env.action_space.seed(0)
    env.reset(seed=3)
    return [env.step(env.action_space.sample())[0] for _ in range(steps)][-1]


@IDS
def test_the_graph_holds_every_job_and_every_place(env_id):
    env = gym.make(env_id, observations="graph", placement="tiresias")
    obs, view = played(env), env.unwrapped
    jobs, names = view.jobs(), view.graph_features
    assert obs in env.observation_space
    assert obs["job_id"][obs["job_mask"]].tolist() == [job.job_id for job in jobs]
    places = [[j, node] for j, job in enumerate(jobs) for node in job.nodes]
    assert obs["slot_index"][:, obs["slot_mask"]].T.tolist() == places
    held = np.sinh(obs["slot"][obs["slot_mask"], names["slot"].index("gpus")])
    owners = view.gpu_owners()
    assert held == pytest.approx([(owners[n] == jobs[j].job_id).sum() for j, n in places], 1e-5)
    # A job uses a rack's uplink if it has nodes both in that rack and outside.
    uses = obs["use_index"][:, obs["use_mask"]].T.tolist()
    racks = [set(view.node_rack[list(job.nodes)] + view.num_nodes) for job in jobs]
    crossing = {(j, link) for j, links in enumerate(racks) if len(links) > 1 for link in links}
    uplinks = range(view.num_nodes, view.num_nodes + view.node_rack[-1] + 1)
    assert {(j, link) for j, link in uses if link in uplinks} == crossing != set()
    assert not obs["slot"][~obs["slot_mask"]].any()


@IDS
def test_all_of_telemetry_can_be_read_back(env_id):
    env = gym.make(env_id, observations="graph", placement="tiresias")
    obs = played(env)
    ours, theirs = Telemetry(as_telemetry(obs)), Telemetry(env.unwrapped.last_telemetry()[0])
    assert ours.head.item() == pytest.approx(theirs.head.item(), rel=1e-5)
    for kind in "node", "job", "link", "slot", "use":
        tables = [getattr(t, kind)[obs[f"{kind}_mask"]] for t in (ours, theirs)]
        for name in tables[0].dtype.names:
            assert tables[0][name] == pytest.approx(tables[1][name], rel=1e-5), (kind, name)
    assert not env.unwrapped.peeked


@IDS
@pytest.mark.filterwarnings("ignore:.*unconventional shape", "ignore:.*too short")
def test_both_checkers_pass(env_id, brief):
    env = gym.make(env_id, scenario=brief, observations="graph").unwrapped
    check_env(env, skip_render_check=True)
    env_checker.check_env(env)


@pytest.mark.parametrize("mode", ["NextStep", "SameStep"])
def test_the_batch_is_the_single_environments(brief, mode):
    options = {"scenario": brief, "observations": "graph", "hold": 2}
    native = gym.make_vec("Thunderfield-v0", 3, autoreset_mode=mode, **options)
    singles = gym.make_vec(
        "Thunderfield-v0", 3, "sync", vector_kwargs={"autoreset_mode": mode}, **options
    )
    assert data_equivalence(dict(played(native, 4)), dict(played(singles, 4)), exact=True)
    for _ in range(2):
        ours, theirs = (envs.step(np.zeros((3, 32), np.float32))[4] for envs in (native, singles))
    if mode == "SameStep":
        assert data_equivalence(ours["final_obs"][2], theirs["final_obs"][2], exact=True)


def test_a_batch_of_other_sizes_is_refused():
    with pytest.raises(ValueError, match="as many GPUs"):
        gym.make_vec(
            "Thunderfield-v0",
            2,
            scenario=["default", {"cluster": {"pods": 1, "racks_per_pod": 8}}],
            observations="graph",
        )


@pytest.mark.parametrize("actions", ["nodes", "discrete"])
def test_a_graph_policy_acts_alike_on_its_own_environment_and_on_a_plain_one(brief, actions):
    keywords = {"observations": "graph", "actions": actions, "hold": 2}
    venv = tf_gym.make_sb3_vec_env(2, 0, scenario=brief, **keywords)
    model = PPO("MultiInputPolicy", venv, n_steps=4, batch_size=8, n_epochs=1, seed=0).learn(8)
    rows = {"own": model, "plain": lambda env: tf_gym.load_controller(model, env)}
    quick = {"scenario": brief, "episodes": 10, "placements": ["tiresias"]}
    own, plain = tf_gym.compare(rows, **quick).edp_ratio
    assert own == pytest.approx(plain, rel=1e-3)
    assert own != 1
    table = tf_gym.replay(["fifo"], {"mine": model}, scenario=brief, jobs=6, guesses=False)
    assert "mine" in table.controller.tolist()


def test_shipped_controllers_that_read_no_observation_take_a_graph(brief):
    env = gym.make("Thunderfield-v0", scenario=brief, observations="graph")
    obs, _ = env.reset(seed=0)
    for name in "all-rack", "tuned":
        assert tf_gym.load_controller(name, env).predict(obs)[0] in env.action_space
    with pytest.raises(ValueError, match="not a graph"):
        tf_gym.load_controller("static", env).predict(obs["node"])
    with pytest.raises(ValueError, match="observations='graph'"):
        tf_gym.load_controller("pid", env)


def test_each_racks_agent_sees_the_graph_with_its_own_nodes_marked(brief):
    testing = pytest.importorskip("pettingzoo.test")
    env = tf_gym.parallel_env(scenario=brief, observations="graph")
    testing.parallel_api_test(env, 8)
    seen, _ = env.reset(seed=0)
    assert np.array_equal(seen["rack_1"]["node_mask"], env.env.node_rack == 1)
    assert np.array_equal(seen["rack_1"]["job"], env.state()["job"])

    def by_rack(obs, agent):
        return np.tile([0, 1, 0, 1], obs["node_mask"].sum())

    rows, keywords = {"agents": by_rack, "same": "all-rack"}, {"agents": {"observations": "graph"}}
    table = tf_gym.compare(rows, keywords=keywords, scenario=brief, episodes=10)
    assert table.edp_ratio[0] == table.edp_ratio[1]


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_pyg_gets_a_batch_as_its_own_batching_would_make_it():
    batching = pytest.importorskip("torch_geometric.data").Batch
    envs = gym.make_vec("Thunderfield-v0", 3, observations="graph")
    obs = played(envs)
    ours = tf_gym.to_pyg({key: values.astype(np.float32) for key, values in obs.items()})
    singles = [tf_gym.to_pyg(pick(obs, i)) for i in range(3)]
    theirs = batching.from_data_list(singles)
    assert ours.validate()
    assert len(singles[0]["job"].x) == len(envs.jobs(0))
    for kind in ours.node_types:
        assert ours[kind].x.equal(theirs[kind].x)
        assert ours[kind].batch.equal(theirs[kind].batch)
    for kind in ours.edge_types:
        edges = (sorted(data[kind].edge_index.T.tolist()) for data in (ours, theirs))
        assert next(edges) == next(edges)
    node, links = singles[0]["node", "under", "link"].edge_index
    # The last of 32 nodes, in the last of 8 racks and of 2 pods.
    assert links[node == 31].tolist() == [31, 32 + 7, 32 + 8 + 1]


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_pyg_gets_the_fabric():
    pytest.importorskip("torch_geometric")
    view = gym.make("Thunderfield-v0").unwrapped
    data = tf_gym.to_pyg(view.graph)
    assert data.validate()
    assert data["node", "cable", "rack"].edge_index[1].tolist() == view.node_rack.tolist()
    uplinks = data["pod", "rev_cable", "rack"].edge_attr
    assert uplinks.flatten().tolist() == [view.scenario.cluster.rack_uplink_gbps] * 8
    assert data["node"].x.sum() == view.scenario.cluster.gpus
    with pytest.raises(ValueError, match="observations='graph'"):
        tf_gym.to_pyg(view.reset()[0])
