"""The site's cap and its backstop."""

import copy
import pickle

import numba
import numpy as np
import pytest

from benchmarks.validation import phoenix
from tests.site.helpers import make, newest, play
from tf_gym import load_scenario
from tf_gym.envs.simulation import episodes_of
from tf_gym.sim.backstop import peak_w
from tf_gym.sim.build import empty_world
from tf_gym.sim.state import World

QUICK = {"low": 0.6, "high": 1.0, "mean_s": 5, "notice_s": 2}


def column(steps, name):
    return [float(np.max(step[name])) for step in steps]


def capped(scenario, cap=QUICK, **sections):
    return load_scenario(scenario, {"power": {"site_cap": cap}, **sections})


@pytest.mark.parametrize(
    ("cap_w", "power", "limits_w"),
    [
        (600, (1, 1), (300, 300)),
        # What one node gives up, the other may use.
        (600, (-0.5, 1), (250, 350)),
        # Below the 200 W that an action can ask for.
        (300, (1, 1), (150, 150)),
    ],
)
def test_the_backstop_is_the_highest_limit_that_fits(two_gpus, engine, cap_w, power, limits_w):
    env = two_gpus({0: cap_w}, engine)
    env.reset(seed=0)
    (step,) = play(env, env.build_action(power=power), 1)
    assert step["limit"] * 400 == pytest.approx(limits_w, abs=0.1)
    assert step["backstop"] * 400 == pytest.approx(max(limits_w), abs=0.1)
    assert step["site_power_w"] == pytest.approx(sum(limits_w), abs=0.2)
    assert step["work_gpu_s"] == pytest.approx(sum(limits_w) / 400, abs=1e-3)
    assert step["site_cap_w"] == min(cap_w, 800)
    assert step["baseline_energy_j"] == pytest.approx(min(cap_w, 800), abs=0.2)


@pytest.mark.parametrize("step_s", [1, 0.3, 2])
def test_a_step_takes_its_lowest_cap_without_slew_or_delay(two_gpus, engine, step_s):
    caps = {2: 600, 3.25: 300, 3.5: 700, 5: 900}
    slow = {"limit_delay_s": 0.3, "limit_slew_per_s": 0.01}
    env = two_gpus({t * step_s: w for t, w in caps.items()}, engine, step_s=step_s, **slow)
    env.reset(seed=0)
    steps, expected = play(env, env.noop_action(), 6), [800, 800, 600, 300, 700, 800]
    assert column(steps, "site_cap_w") == expected
    assert column(steps, "site_power_w") == pytest.approx(expected, abs=0.2)


@pytest.mark.parametrize(
    ("notice_s", "next_w", "notices"),
    [(2, [600, 400, 400, 400], [1, 1, 0.5, 1]), (0, [600, 600, 600, 400], [1, 1, 1, 1])],
)
def test_a_change_is_announced_even_among_rows_that_repeat(two_gpus, notice_s, next_w, notices):
    env = two_gpus({0: 600, 1: 600, 2: 600, 3: 600, 4: 400}, notice_s=notice_s)
    env.reset(seed=0)
    steps = play(env, env.noop_action(), 4)
    assert column(steps, "site_cap") == [0.75, 0.75, 0.75, 0.5]
    assert column(steps, "next_site_cap") == [cap_w / 800 for cap_w in next_w]
    assert column(steps, "cap_notice") == notices


def test_a_held_action_meets_every_cap_and_reports_the_last(two_gpus):
    env = two_gpus({0: 600, 1: 300, 2: 500}, hold=3)
    env.reset(seed=0)
    _, reward, *_, info = env.step(env.noop_action())
    assert (reward, info["site_cap_w"]) == (-3, 500)
    assert (info["site_power_w"], info["energy_j"]) == pytest.approx((500, 1400), abs=0.5)


CASES = {
    "moves": {},
    "odd steps, no notice": {"cap": QUICK | {"notice_s": 0}, "control": {"step_s": 0.3}},
    "long steps": {"control": {"step_s": 3, "balance_batches": True}},
    "hungry bursts": {"power": {"site_cap": QUICK, "burst_power_ratio": 1.3}},
    "mixed GPUs": {
        "cap": QUICK | {"low": 0.75},
        "cluster": {"racks": [{"nodes": 3, "gpu": gpu} for gpu in ("a100", "v100", "k80")]},
    },
    "often empty": {
        "cap": QUICK | {"high": 0.6},
        "workload": {"load": 0.05, "gpu_time_by_size": {32: 1}},
    },
}


@pytest.mark.filterwarnings("ignore:.*too short to judge")
@pytest.mark.parametrize("case", CASES)
def test_no_step_passes_the_cap_and_no_control_scores_minus_one(restless, engine, case):
    env = make(capped(restless, **CASES[case]), placement="compacting", engine=engine)
    largest_w = World(empty_world(env.scenario)).head["largest_w"]
    rng, job_sets, backstops = np.random.default_rng(0), set(), set()
    for episode in range(0, 256 * 8, 256):
        for controlled in True, False:
            obs, _ = env.reset(options={"episode": episode})
            for step in range(40):
                if step % 4 == 0:
                    drawn = rng.uniform(-1, 1.5, env.action_space.shape)
                seen_w = float(newest(env, obs)["site_cap"][0]) * largest_w
                obs, reward, *_, info = env.step(drawn if controlled else env.noop_action())
                assert info["site_power_w"] <= info["site_cap_w"] == pytest.approx(seen_w)
                assert controlled or reward == -1
            job_sets.add(tuple(job.job_id for job in env.jobs()))
            backstops.add(newest(env, obs)["backstop"][0])
    assert len(job_sets) > 1
    assert min(backstops) < 1


@numba.njit
def highest_level_that_fits(buffer):
    w, level = World(buffer), 2**13
    while level and peak_w(w, level / 2**13) > w.head.cap_w:
        level -= 1
    return level / 2**13


@pytest.mark.filterwarnings("ignore:.*too short to judge")
def test_the_backstop_is_what_trying_every_level_finds(restless, engine):
    # Small jobs that often rest, under caps from tight to far off.
    workload = {"generator": "supercloud", "load": 1.0, "gpu_time_by_size": {1: 5, 2: 1, 16: 1}}
    env = make(capped(restless, QUICK | {"high": 1.8}, workload=workload), engine=engine)
    rng, found = np.random.default_rng(0), []
    for episode in range(3):
        env.reset(options={"episode": episode})
        for step in range(40):
            if step % 8 == 0:
                action = rng.uniform(-1, 2, env.action_space.shape)
            env.step(action)
            world = episodes_of(env).world(0)
            found.append(World(world).head["backstop"])
            assert found[-1] == highest_level_that_fits(world)
    assert 1 in found
    assert len(set(found)) > 10


def test_the_capped_preset_keeps_to_its_shares_and_its_notice(engine):
    env = make("capped", engine=engine)
    settled_w = env.reset(options={"episode": 0})[1]["site_power_w"]
    steps = play(env, env.noop_action(), 256)
    caps_w, draws_w = (np.array(column(steps, name)) for name in ("site_cap_w", "site_power_w"))
    assert ((draws_w <= caps_w) & (caps_w >= 0.75 * settled_w) & (caps_w <= 0.95 * settled_w)).all()
    assert steps[-1]["episode_edp_ratio"] == 1
    now, announced = (column(steps, name) for name in ("site_cap", "next_site_cap"))
    changes = np.flatnonzero(np.diff(now)) + 1
    assert 1 <= len(changes) <= 4
    assert all(announced[at - 28] == now[at] for at in changes)


def test_copies_keep_the_caps_to_come_and_forks_only_those_announced(restless, engine):
    env = make(capped(restless, QUICK | {"low": 0.9}), engine=engine)
    obs, _ = env.reset(options={"episode": 0})
    while not 0 < (told := newest(env, obs))["cap_notice"][0] < 1:
        obs = env.step(env.noop_action())[0]
    others = copy.deepcopy(env), pickle.loads(pickle.dumps(env)), env.fork(1), env.fork(1)
    real, copied, pickled, fork, again = (
        play(one, env.noop_action(), 20) for one in (env, *others)
    )
    caps = column(real, "site_cap")
    assert caps == column(copied, "site_cap") == column(pickled, "site_cap")
    assert caps != column(fork, "site_cap") == column(again, "site_cap")
    assert told["next_site_cap"][0] in column(fork, "site_cap")[:3]
    assert all(step["site_power_w"] <= step["site_cap_w"] for step in fork)
    assert fork[-1]["episode_edp_ratio"] == 1


def test_the_phoenix_event_is_read_as_published_and_met(data_dir):
    shares = phoenix.read_shares(data_dir / "grid" / "emerald" / phoenix.EVENTS["SRP"])
    assert np.median(shares[shares < 0.9]) == pytest.approx(1 - 0.31, abs=0.01)
    outcome = phoenix.play(shares[80:130])
    assert outcome.draw <= outcome.cap < outcome.work < 1
