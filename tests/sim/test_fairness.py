"""The sharing rule, checked from the rates alone in busy episodes."""

import gymnasium as gym
import numpy as np

from tf_gym.envs.simulation import simulation_of
from tf_gym.sim.records import BURST
from tf_gym.sim.state import World

CHURN = {"workload": {"median_duration_s": 20, "duration_sigma": 1}}


def shortfalls(w):
    """How far each bursting job is from its want, and from the largest flow on a full link."""
    jobs, uses = w.job[: w.head["jobs"]], w.use[: w.head["uses"]]
    bursting = jobs["phase"] == BURST
    # The solver keeps nothing for a job that is not sending.
    assert not jobs["fair_rate"][~bursting].any()
    rates = jobs["rate"][uses["job"]]
    loads = np.bincount(uses["link"], rates * uses["bytes"], len(w.link)) / w.link["capacity"]
    assert loads.max() <= 1 + 1e-9
    flows, largest, limited = (
        rates * uses["largest_flow"],
        np.ones(len(w.link)),
        np.zeros(len(jobs)),
    )
    np.maximum.at(largest, uses["link"], flows)
    np.maximum.at(limited, uses["job"], loads[uses["link"]] * flows / largest[uses["link"]])
    jobs = jobs[bursting]
    deadline_s = jobs["compute_end_s"] + jobs["burst_s"] / jobs["buckets"] - w.head["now_s"]
    content = jobs["rate"] * np.maximum(jobs["burst_s"], deadline_s / jobs["unsent"])
    return 1 - np.maximum(limited[bursting], content)


def test_every_job_has_all_it_wants_or_the_largest_flow_on_a_full_link():
    env = gym.make("Thunderfield-v0", scenario=CHURN).unwrapped
    env.action_space.seed(0)
    found = []
    for episode in range(12):
        env.reset(options={"episode": episode})
        for _ in range(256):
            env.step(env.action_space.sample())
            found.extend(shortfalls(World(simulation_of(env).world(0))))
    assert len(found) > 5000
    # Only a circle of links that is cut short leaves anything over.
    assert np.mean(np.array(found) > 1e-3) < 0.01
    assert max(found) < 0.05
