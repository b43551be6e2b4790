"""Trains PPO within a slowdown budget, by a Lagrange multiplier on info["cost"].

python agents/train_lagrangian.py --budget 1.15
python agents/train_lagrangian.py --budget 1.15 --multiplier-rate 0   # the same PPO without it

`tf-gym train ppo` does the same wherever the scenario sets control.max_slowdown.
"""

import argparse
from pathlib import Path

import numpy as np
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.logger import configure
from stable_baselines3.common.vec_env import VecEnvWrapper

import tf_gym
from tf_gym.sb3 import ClusterPolicy, EdpCallback, PairedEpisodes, save_run

HOLD = 4


class Lagrangian(VecEnvWrapper):
    """Charges for cost, at a price that rises while the mean cost is over its limit."""

    def __init__(self, venv, limit, rate):
        super().__init__(venv)
        self.limit, self.rate, self.multiplier = limit, rate, 0.0

    def reset(self):
        return self.venv.reset()

    def step_wait(self):
        obs, rewards, dones, infos = self.venv.step_wait()
        costs = np.array([info["cost"] for info in infos])
        excess = min(1, costs.mean() / self.limit - 1)
        self.multiplier = max(0.0, self.multiplier + self.rate * excess)
        return obs, rewards - self.multiplier * costs, dones, infos


def parse_args():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--scenario", default="default")
    parser.add_argument("--engine", help="averaged trains faster. Scores are always exact.")
    parser.add_argument("--budget", type=float, default=1.15, help="control.max_slowdown")
    parser.add_argument("--cost-limit", type=float, default=0.005, help="seconds of lag a step")
    parser.add_argument("--multiplier-rate", type=float, default=0.002)
    parser.add_argument("--gamma", type=float, default=0, help="the discount for each action")
    parser.add_argument("--steps", type=int, default=1_200_000, help="simulated steps")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--out", type=Path, help="the run folder; runs/lagrangian-SEED by default")
    parser.add_argument("--episodes", type=int, default=64, help="for the final comparison")
    args = parser.parse_args()
    args.out = args.out or Path(f"runs/lagrangian-{args.seed}")
    if args.out.exists():
        parser.error(f"{args.out} already exists. Choose another --out.")
    return args


def main():
    args = parse_args()
    scenario = tf_gym.load_scenario(args.scenario, {"control": {"max_slowdown": args.budget}})
    torch.set_num_threads(1)

    # Under the additive reward, cost is the growth of jobs' lag beyond their budget.
    venv = tf_gym.make_sb3_vec_env(
        128,
        scenario=tf_gym.load_scenario(scenario, {"control": {"episode_steps": 96}}),
        observations="rows",
        actions="nodes",
        reward="additive",
        hold=HOLD,
        engine=args.engine,
        num_threads=1,
    )
    priced = Lagrangian(venv, args.cost_limit * HOLD, args.multiplier_rate)
    model = PPO(
        ClusterPolicy,
        PairedEpisodes(priced),
        gamma=args.gamma,
        n_steps=12,
        batch_size=512,
        n_epochs=1,
        learning_rate=lambda left: 2e-3 * min(1, 2 * left),
        ent_coef=0.025,
        policy_kwargs={"net_arch": {"pi": [128, 64], "vf": [32]}},
        seed=args.seed,
        device="cpu",
        tensorboard_log=str(args.out.parent),  # Runs there share their baselines' lines.
    )
    args.out.mkdir(parents=True)
    model.set_logger(configure(str(args.out), ["tensorboard"]))
    model.learn(args.steps // HOLD, EdpCallback(episodes=16, scenario=scenario), progress_bar=True)
    save_run(model, args.out, hold=1)

    print(f"The multiplier ended at {priced.multiplier:.2f}.")
    rows, placements = {"tuned": "tuned", "new": args.out}, venv.get_attr("placement", 0)
    options = {"scenario": scenario, "placements": placements, "episodes": args.episodes}
    table = tf_gym.compare(rows, split="val", **options)
    columns = ["controller", "edp_ratio", "worst_job_slowdown", "over_budget_share"]
    print(table[columns].to_string(index=False, float_format="%.3f"))


if __name__ == "__main__":
    main()
