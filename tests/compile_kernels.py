"""Fills the kernel cache, so that test workers do not each compile the same code."""

import gymnasium as gym

import tf_gym
from tf_gym.envs.live import LiveCluster
from tf_gym.sim.simulator import hand_placed

if __name__ == "__main__":
    env = gym.make("Thunderfield-v0", scenario="small")
    obs, _ = env.reset(seed=0)
    for name in ("tuned", "oracle", "ppo"):
        tf_gym.load_controller(name, env).predict(obs)
    live = LiveCluster(tf_gym.load_scenario("small"))
    live.simulator.start(hand_placed(("gpt2", {0: 8, 1: 8})))
    live.observe()
