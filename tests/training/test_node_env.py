import math

import numpy as np
import pytest

import tf_gym
from tests.sim.helpers import CALM
from tf_gym.envs.vector import ThunderfieldVectorEnv
from tf_gym.training.credit import Trials
from tf_gym.training.node_env import CLUSTER, JOB, RACK, NodeEnv
from tf_gym.training.settings import PpoSettings


def started(scenario, envs=1):
    batch = ThunderfieldVectorEnv(envs, scenario)
    batch.reset(seed=0)
    return batch


def limited(batch, power):
    return np.tile(np.float32([1, -1, -1, power]), (batch.num_envs * batch.num_nodes, 1))


def rewards(batch, first, second, aim=math.inf):
    trials = Trials(batch._world(0), PpoSettings(), aim)
    return trials.rewards(batch._batch.rows, np.stack([first, second]))


@pytest.fixture
def one_job(tmp_path):
    """A calm cluster of eight nodes, all held by one job."""
    (tmp_path / "jobs.csv").write_text("submit_s,gpus,duration_s,model\n0,64,900000,resnet50\n")
    return tf_gym.load_scenario("small", {"disturbances": CALM}, tmp_path / "jobs.csv")


@pytest.mark.parametrize(("slew", "least"), [(0.25, 0.01), (0.06, 0.001)])
def test_a_reward_is_the_first_order_change_that_the_environment_reports(one_job, slew, least):
    one_job = tf_gym.load_scenario(one_job, {"control": {"limit_slew_per_s": slew}})
    sums = {}
    for power in (1, -0.5):
        batch = started(one_job)
        infos = [batch.step(limited(batch, power).reshape(1, -1))[4] for _ in range(6)]
        sums[power] = np.sum([[i["work_gpu_s"][0], i["energy_j"][0]] for i in infos[2:]], axis=0)
    work, energy = 1 - sums[-0.5] / sums[1]
    assert min(work, energy) > least
    batch = started(one_job)
    paid = rewards(batch, limited(batch, 1), limited(batch, -0.5))
    assert paid == pytest.approx(np.full(8, (2 * work - energy) * 8 / math.sqrt(8)))


def test_a_job_over_its_budget_is_paid_more_for_speed(one_job):
    batch = started(one_job)
    full, halved = limited(batch, 1), limited(batch, -1)
    assert np.array_equal(rewards(batch, full, halved, 1.05), rewards(batch, full, halved))
    for _ in range(10):
        batch.step(halved.reshape(1, -1))
    assert (rewards(batch, full, halved, 1.05) > rewards(batch, full, halved)).all()


def test_trials_share_their_disturbances_and_leave_the_clusters_alone():
    batch = started("default", 4)
    before = batch._batch.rows.copy()
    assert not rewards(batch, limited(batch, 0), limited(batch, 0)).any()
    assert rewards(batch, limited(batch, 1), limited(batch, -1)).sum() > 0
    assert np.array_equal(batch._batch.rows, before)


def test_clusters_follow_the_mean_whatever_is_explored():
    settings = PpoSettings.parse({"envs": 4, "variations": [{}]}, "test")
    results = []
    for noise in (0.3, -0.3):
        env = NodeEnv(settings, tf_gym.load_scenario())
        env.seed(0)
        env.reset()
        results.append(env.step(env.means + np.float32([0, 0, 0, noise])))
    (rows, paid, *_), (mirrored_rows, mirrored_paid, *_) = results
    assert np.array_equal(rows, mirrored_rows)
    assert np.corrcoef(paid, mirrored_paid)[0, 1] < -0.99


def test_teams_follow_jobs_and_racks_and_a_cluster_explores_one_lever(one_job):
    env = NodeEnv(PpoSettings.parse({"envs": 16, "variations": [{}]}, "test"), one_job)
    env.seed(0)
    env.reset()
    rows = np.arange(16 * 8)
    assert np.array_equal(env.teams[CLUSTER], rows // 8 * 8)
    assert np.array_equal(env.teams[JOB], rows // 8 * 8)
    assert np.array_equal(env.teams[RACK], rows // 2 * 2)
    assert np.array_equal(env.levers, env.levers[env.teams[CLUSTER]])
    assert np.unique(env.levers, axis=0).tolist() == [[0, 0, 0, 1], [1, 1, 1, 0]]


@pytest.mark.parametrize(
    ("lever", "outputs"), [("power", [0, 0, 0, 1]), ("grouping", [1, 1, 1, 0])]
)
def test_a_lever_that_is_switched_off_is_not_explored(lever, outputs):
    settings = PpoSettings.parse({"envs": 16, "variations": [{}]}, "test")
    env = NodeEnv(settings, tf_gym.load_scenario("small", {"control": {"levers": lever}}))
    env.reset()
    assert np.unique(env.levers, axis=0).tolist() == [outputs]
