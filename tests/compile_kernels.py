"""Fills the kernel cache, so that test workers do not each compile the same code."""

from concurrent.futures import ProcessPoolExecutor

import gymnasium as gym

import tf_gym
from tf_gym.envs.replayed import ReplayedCluster
from tf_gym.live.deciding import Decider
from tf_gym.sim.simulator import hand_placed


def episodes():
    env = gym.make("Thunderfield-v0", scenario="small")
    obs, _ = env.reset(seed=0)
    env.unwrapped.fork(0)
    for name in ("tuned", "oracle", "ppo"):
        tf_gym.load_controller(name, env).predict(obs)
    averaged = gym.make("Thunderfield-v0", scenario="small", engine="averaged")
    averaged.reset(seed=0)
    averaged.step(averaged.unwrapped.noop_action())


def replays():
    live = ReplayedCluster(tf_gym.load_scenario("small"))
    live.simulator.start(hand_placed(("gpt2", {0: 8, 1: 8})))
    live.act(tf_gym.load_controller("sb3-ppo", live).predict(live.observe())[0])
    Decider(tf_gym.load_scenario("small"), "static")
    site = gym.make("ThunderfieldSite-v0", scenario="small")
    site.step(tf_gym.load_controller("tuned", site).predict(site.reset(seed=0)[0])[0])


if __name__ == "__main__":
    with ProcessPoolExecutor(2) as pool:
        for done in [pool.submit(episodes), pool.submit(replays)]:
            done.result()
