import math

import numpy as np
import pytest

import tf_gym
from tests.sim.helpers import CALM
from tf_gym.envs.simulation import episodes_of, simulation_of
from tf_gym.envs.single import ThunderfieldEnv
from tf_gym.envs.vector import ThunderfieldVectorEnv
from tf_gym.sim import exact
from tf_gym.training.credit import GROUPINGS, JOB_LIMITS, NODE_LIMITS, Trials
from tf_gym.training.node_env import PER_CLUSTER, PER_JOB, PER_NODE, PER_RACK, NodeEnv
from tf_gym.training.settings import PpoSettings


def started(scenario, envs=1):
    batch = ThunderfieldVectorEnv(envs, scenario)
    batch.reset(seed=0)
    return batch


def limited(batch, power):
    return np.tile(np.float32([1, -1, -1, power]), (batch.num_envs * batch.num_nodes, 1))


def rewards(batch, first, second, aim=math.inf, kind=JOB_LIMITS):
    trials = Trials(exact, simulation_of(batch).world(0), PpoSettings(), aim)
    return trials.rewards(
        episodes_of(batch).rows, np.full(batch.num_envs, kind), np.stack([first, second])
    )


@pytest.fixture
def one_job(tmp_path):
    """A calm cluster of eight nodes, all held by one job."""
    (tmp_path / "jobs.csv").write_text("submit_s,gpus,duration_s,model\n0,64,900000,resnet50\n")
    return tf_gym.load_scenario("small", {"disturbances": CALM}, tmp_path / "jobs.csv")


@pytest.mark.parametrize(("slew", "least"), [(0.25, 0.01), (0.06, 0.001)])
@pytest.mark.parametrize(("kind", "scale"), [(JOB_LIMITS, 8 / math.sqrt(8)), (NODE_LIMITS, 8)])
def test_a_reward_is_the_first_order_change_that_the_environment_reports(
    one_job, slew, least, kind, scale
):
    one_job = tf_gym.load_scenario(one_job, {"control": {"limit_slew_per_s": slew}})
    sums = {}
    for power in (1, -0.5):
        batch = started(one_job)
        infos = [batch.step(limited(batch, power).reshape(1, -1))[4] for _ in range(3)]
        sums[power] = np.sum([[i["work_gpu_s"][0], i["energy_j"][0]] for i in infos], axis=0)
    work, energy = 2 * (sums[1] - sums[-0.5]) / (sums[1] + sums[-0.5])
    assert min(work, energy) > least
    batch = started(one_job)
    paid = rewards(batch, limited(batch, 1), limited(batch, -0.5), kind=kind)
    assert paid == pytest.approx(np.full(8, (2 * work - energy) * scale))


def job_gains(scenario, first, second, settling, scored):
    """Each job's 2 ΔW/W − ΔE/E and its nodes, from episodes that really take the two actions."""
    totals, sums = [], []
    for action in (first, second):
        env = ThunderfieldEnv(scenario)
        env.reset(options={"episode": 0})
        readings, infos = [], []
        for steps in (settling, scored):
            infos = [env.step(action.ravel())[4] for _ in range(steps)]
            readings.append([(job.work_gpu_s, job.energy_j) for job in env.jobs()])
        totals.append(np.diff(readings, axis=0)[0])
        sums.append(np.sum([(i["work_gpu_s"], i["energy_j"]) for i in infos], axis=0))
    held = np.array([(env.gpu_owners() == job.job_id).sum(1) for job in env.jobs()])
    return (totals[0] - totals[1]) / np.mean(sums, axis=0) @ [2, -1], held


@pytest.mark.parametrize("kind", [GROUPINGS, JOB_LIMITS, NODE_LIMITS])
def test_a_node_is_paid_for_the_jobs_that_it_reaches(tmp_path, kind):
    rows = [f"{n},{gpus},900000,bert-large" for n, gpus in enumerate([26, 12, 18, 4])]
    (tmp_path / "jobs.csv").write_text("\n".join(["submit_s,gpus,duration_s,model", *rows]))
    scenario = tf_gym.load_scenario("small", {"disturbances": CALM}, tmp_path / "jobs.csv")
    batch = ThunderfieldVectorEnv(1, scenario)
    batch.reset(options={"episode": [0]})
    first, second = limited(batch, 1), limited(batch, 1 if kind == GROUPINGS else -1)
    # The first rack, which only the first job uses, splits off.
    first[: 2 * (kind == GROUPINGS), :3] = [-1, 1, -1]
    spans = (2, 4) if kind == GROUPINGS else (0, 3)
    (a, b, c, d), held = job_gains(scenario, first, second, *spans)
    # Racks have two nodes and pods four. Job a leads nodes 0 to 2, b 3 and 4, and c 5 and 6.
    assert held.tolist() == [
        [8, 8, 8, 2, 0, 0, 0, 0],
        [0, 0, 0, 6, 6, 0, 0, 0],
        [0, 0, 0, 0, 2, 8, 8, 0],
        [0, 0, 0, 0, 0, 0, 0, 4],
    ]
    by_job = [(a + b) / 2] * 3 + [(a + b + c) / math.sqrt(2)] * 2 + [(b + c) / math.sqrt(3)] * 2
    expected = {
        GROUPINGS: [(a + 0.7 * b) / 2] * 2 + [0] * 6,
        JOB_LIMITS: [*by_job, d],
        NODE_LIMITS: [a, a, a, a + b, b + c, c, c, d],
    }
    assert min(abs(a), abs(b)) > 1e-5
    assert rewards(batch, first, second, kind=kind) == pytest.approx(8 * np.array(expected[kind]))


def test_only_racks_whose_vote_changed_are_paid(one_job):
    batch = started(one_job)
    ring, split = limited(batch, 1), limited(batch, 1)
    # The first rack splits off. In the second, one node's vote is too weak to carry it.
    split[:2, :3], split[2, :3] = [-1, 1, -1], [0, 0.1, 0]
    paid = rewards(batch, split, ring, kind=GROUPINGS)
    assert np.flatnonzero(paid).tolist() == [0, 1]


@pytest.mark.parametrize("step_s", [1, 0.25])
def test_a_job_over_its_budget_is_paid_more_for_speed(one_job, step_s):
    batch = started(tf_gym.load_scenario(one_job, {"control": {"step_s": step_s}}))
    full, halved = limited(batch, 1), limited(batch, -1)
    for action, over in [(full, False), (halved, True)]:
        for _ in range(10):
            batch.step(action.reshape(1, -1))
        extra = rewards(batch, full, halved, 1.02) - rewards(batch, full, halved)
        assert (extra > 0).all() if over else not extra.any()


def test_trials_share_their_disturbances_and_leave_the_clusters_alone():
    batch = started("default", 4)
    before = episodes_of(batch).rows.copy()
    assert not rewards(batch, limited(batch, 0), limited(batch, 0)).any()
    assert rewards(batch, limited(batch, 1), limited(batch, -1)).sum() > 0
    assert np.array_equal(episodes_of(batch).rows, before)


@pytest.mark.parametrize("explored", [[0, 0, 0, 0.3], [-1, 1, 0, 0]])
def test_clusters_follow_the_mean_whatever_is_explored(explored):
    settings = PpoSettings.parse({"envs": 8, "variations": [{}]}, "test")
    results = []
    for sign in (1, -1):
        env = NodeEnv(settings, tf_gym.load_scenario())
        env.seed(0)
        env.reset()
        results.append(env.step(env.means + sign * np.float32(explored)))
    (rows, paid, *_), (mirrored_rows, mirrored_paid, *_) = results
    assert np.array_equal(rows, mirrored_rows)
    assert paid.any()
    assert paid == pytest.approx(-mirrored_paid, abs=1e-9)


def test_teams_follow_jobs_and_racks_and_a_cluster_explores_one_lever(one_job):
    env = NodeEnv(PpoSettings.parse({"envs": 16, "variations": [{}]}, "test"), one_job)
    env.seed(0)
    env.reset()
    rows = np.arange(16 * 8)
    alone = env._kinds == NODE_LIMITS
    assert set(env._kinds) == {GROUPINGS, JOB_LIMITS, NODE_LIMITS}
    for tier, size in {PER_CLUSTER: 8, PER_JOB: 8, PER_RACK: 2, PER_NODE: 1}.items():
        assert np.array_equal(env.noise_sources[tier], np.where(alone, rows, rows // size * size))
    assert np.array_equal(env.levers, env.levers[rows // 8 * 8])
    assert np.unique(env.levers, axis=0).tolist() == [[0, 0, 0, 1], [1, 1, 1, 0]]


@pytest.mark.parametrize(
    ("lever", "outputs", "trial_steps"), [("power", [0, 0, 0, 1], 3), ("grouping", [1, 1, 1, 0], 6)]
)
def test_a_lever_that_is_switched_off_is_not_explored(lever, outputs, trial_steps):
    settings = PpoSettings.parse({"envs": 16, "variations": [{}]}, "test")
    env = NodeEnv(settings, tf_gym.load_scenario("small", {"control": {"levers": lever}}))
    env.reset()
    assert np.unique(env.levers, axis=0).tolist() == [outputs]
    env.step(env.means)
    assert env.env_steps == 16 * (3 + 2 * trial_steps)
