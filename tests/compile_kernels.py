"""Fills the kernel cache, so that test workers do not each compile the same code.

Kernels that one process compiles share the translation of the physics, which is most of the work.
So each engine gets one process.
"""

import gc
import warnings
from concurrent.futures import ProcessPoolExecutor

import gymnasium as gym

import tf_gym
from tf_gym.live.deciding import Decider

SCHEDULER = "ThunderfieldScheduler-v0"


def step(env, *controllers):
    obs, _ = env.reset(seed=0)
    env.unwrapped.fork(0)
    for name in controllers:
        action, _ = tf_gym.load_controller(name, env).predict(obs)
    env.step(action)


def simulator(engine):
    for env_id in "Thunderfield-v0", "ThunderfieldSite-v0":
        step(gym.make(env_id, scenario="small", engine=engine), "tuned", "oracle", "planner")
    options = {"scenario": "small", "engine": engine, "jobs": 2, "guesses": False}
    tf_gym.replay(["hived", "compacting"], ["ppo"], policy={"rules": [{"limit_w": 300}]}, **options)


def exact():
    simulator("exact")
    for env_id in "Thunderfield-v0", "ThunderfieldSite-v0":
        keywords = {"placement": "compacting", "actions": "discrete", "observations": "graph"}
        env = gym.make(env_id, scenario="small", **keywords)
        env.reset(seed=0)
        env.step(env.action_space.sample())
        tf_gym.replay(["fifo"], ["ppo"], scenario="small", env=env_id, jobs=2, guesses=False)
    Decider(tf_gym.load_scenario("small"), "static")


def averaged():
    simulator("averaged")
    brief = tf_gym.load_scenario("queue", {"workload": {"days": 0.05}})
    step(gym.make(SCHEDULER, scenario=brief), "rule")
    with warnings.catch_warnings(action="ignore"):  # One episode gives no interval.
        tf_gym.compare(["search", "fifo"], env=SCHEDULER, scenario=brief, episodes=1)
    tf_gym.replay(["rule"], ["static"], scenario=brief, guesses=False)


if __name__ == "__main__":
    # Numba makes millions of objects that live to the end, which collections would scan in vain.
    with ProcessPoolExecutor(2, initializer=gc.disable) as pool:
        for done in [pool.submit(exact), pool.submit(averaged)]:
            done.result()
