"""Whole episodes of Thunderfield-v0, played through public names only, so that any commit can.

python -m tests.samples.v0 hashes    a digest of every bit of each case
python -m tests.samples.v0 step_s    the time of a step
python -m tests.samples.v0 record    only with the package of the release that fixed -v0
"""

import hashlib
import itertools
import json
import sys
import time
from pathlib import Path

import gymnasium as gym
import numpy as np

import tf_gym

SAMPLES = Path(__file__).parent
RECORDING = SAMPLES / "v0-episodes.json"
PRESETS = ("default", "heterogeneous", "paper", "philly", "small", "supercloud", "superpod")
# Each case is a scenario, changes to it, and a placement.
CASES = {f"{name}-{p}": (name, {}, p) for name in PRESETS for p in ("tiresias", "hived")} | {
    "hyperscale-hived": ("hyperscale", {"control": {"episode_steps": 32}}, "hived"),
    "ring-over-gpus": ("default", {"cluster": {"ring_over": "gpus"}}, "tiresias"),
    "budget": ("default", {"control": {"max_slowdown": 1.05}}, "tiresias"),
    "balanced-shuffled": (
        "small",
        {"control": {"balance_batches": True}, "workload": {"rank_order": "shuffled"}},
        "hived",
    ),
    "trace": ("small", {"workload": {"trace": str(SAMPLES / "v0-trace.csv")}}, "tiresias"),
}


def make(case, nudge=0.0, cases=CASES, env_id="Thunderfield-v0"):
    scenario, changes, placement = cases[case]
    scenario = tf_gym.load_scenario(scenario, changes)
    if nudge:
        jitter = scenario.disturbances.compute_jitter * (1 + nudge)
        scenario = tf_gym.load_scenario(scenario, {"disturbances": {"compute_jitter": jitter}})
    return gym.make(env_id, scenario=scenario, placement=placement).unwrapped


def steps(env, episode):
    """The observation, reward, info and jobs at the reset and after each step."""
    random = np.random.default_rng(episode)
    obs, info = env.reset(options={"episode": episode})
    yield obs, 0.0, info, env.jobs()
    for step in itertools.count():
        # Held for a while, so that cold groupings are built and limits arrive.
        if step % 5 == 0:
            action = random.uniform(-1, 1, env.action_space.shape).astype(np.float32)
        obs, reward, _, truncated, info = env.step(action)
        yield obs, reward, info, env.jobs()
        if truncated:
            return


def summary(env, episode):
    """An episode in a few hundred numbers. Uneven weights make a value's place count too."""
    observations, rewards, infos, jobs = zip(*steps(env, episode), strict=True)
    cluster, nodes = env.split_observation(np.array(observations))
    by_step, by_node, by_age = (1 + np.sin(np.arange(n) ** 2.0) / 2 for n in nodes.shape[:3])
    places = [{(job.job_id, job.model, job.gpus, job.nodes) for job in now} for now in jobs]
    changes = [(sorted(old - new), sorted(new - old)) for old, new in itertools.pairwise(places)]
    quarters = {key: [info[key] for info in infos] for key in infos[0]} | {"reward": rewards}
    return {
        "episode": [episode],
        "ended": [sum(len(ended) for ended, _ in changes)],
        "started": [sum(len(started) for _, started in changes)],
        "places": hashlib.sha256(repr((sorted(places[0]), changes)).encode()).hexdigest()[:16],
        "cluster": np.einsum("tsf,t,s->f", np.abs(cluster), by_step, by_age).tolist(),
        "nodes": np.einsum("tnsf,t,n,s->f", np.abs(nodes), by_step, by_node, by_age).tolist(),
        "job_energy_j": [sum(job.energy_j for now in jobs for job in now)],
        "job_work_gpu_s": [sum(job.work_gpu_s for now in jobs for job in now)],
    } | {key: [part.sum() for part in np.array_split(v, 4)] for key, v in quarters.items()}


def differences(recorded, played, tolerance):
    """The names of the recorded figures that were not played again."""
    return [
        name
        for name, value in recorded.items()
        if not (
            played[name] == value
            if isinstance(value, str)
            else np.allclose(played[name], value, rtol=tolerance, atol=1e-9)
        )
    ]


def first_steady_episode(case, make):
    """The first in which jobs start and end, and which does not amplify rounding.

    Processors round `exp` and `log` differently, and contention can grow that into another episode.
    """
    env, nudged = make(case), make(case, 1e-12)
    for episode in itertools.count():
        found = summary(env, episode)
        busy = found["ended"][0] and found["started"][0] and sum(found["cross_rack_bytes"])
        if busy and not differences(found, summary(nudged, episode), 1e-7):
            return found


def record(names=CASES, make=make, path=RECORDING):
    cases = []
    for case in names:
        lines = [
            f'  "{name}": {json.dumps(v if isinstance(v, str) else [_short(x) for x in v])}'
            for name, v in first_steady_episode(case, make).items()
        ]
        cases.append(f'"{case}": {{\n' + ",\n".join(lines) + "\n}")
    path.write_text("{\n" + ",\n".join(cases) + "\n}\n")


def _short(value):
    return value if isinstance(value, int) else float(f"{value:.9g}")


def hashes(*cases):
    """For each case, a digest of its recorded episode and the next two, chaotic or not."""
    digests, recorded = {}, json.loads(RECORDING.read_text())
    for case in cases or recorded:
        env, digest, (first,) = make(case), hashlib.sha256(), recorded[case]["episode"]
        for episode in range(first, first + 3):
            for obs, reward, info, jobs in steps(env, episode):
                figures = [(key, float(value)) for key, value in info.items()]
                released = [job[:6] for job in jobs]
                digest.update(obs.tobytes() + repr((reward, figures, released)).encode())
        digests[case] = digest.hexdigest()
    return digests


def step_s(episodes=24, passes=10):
    """The time of a step on `default`, with a new action each time and resets included."""
    env = gym.make("Thunderfield-v0")
    actions = np.random.default_rng(0).uniform(-1, 1, (256, 128)).astype(np.float32)
    # Each episode counts at its fastest, since other work on the machine can only slow it.
    fastest_s = np.full(episodes, np.inf)
    for _, episode in itertools.product(range(passes), range(episodes)):
        start_s = time.perf_counter()
        env.reset(options={"episode": episode})
        for action in actions:
            env.step(action)
        fastest_s[episode] = min(fastest_s[episode], time.perf_counter() - start_s)
    return fastest_s.mean() / len(actions)


if __name__ == "__main__":
    questions = {"hashes": hashes, "record": record, "step_s": step_s}
    print(json.dumps(questions[sys.argv[1]](*sys.argv[2:])))
