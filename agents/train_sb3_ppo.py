"""Stable-Baselines3's own PPO from top to bottom: the environment, the policy and the algorithm.

python agents/train_sb3_ppo.py --seed 1            # a quarter of an hour
python agents/train_sb3_ppo.py --steps 1200000     # a few minutes, as `make train` runs

`tf-gym train ppo` is this algorithm with checkpoints, and with the shipped `ppo`'s settings.
"""

import argparse
import itertools
import shlex
import time
from pathlib import Path

import torch
from stable_baselines3 import A2C, PPO
from stable_baselines3.common.logger import configure

import tf_gym
from tf_gym.sb3 import ClusterPolicy, EdpCallback, PairedEpisodes, save_run

HOLD = 4


def parse_args():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--algo", choices=["ppo", "a2c"], default="ppo")
    parser.add_argument("--scenario", default="default")
    parser.add_argument("--trace", help="a job trace to use instead of generated jobs")
    parser.add_argument("--engine", help="averaged trains faster. Scores are always exact.")
    parser.add_argument("--steps", type=int, default=7_200_000, help="simulated steps")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--threads", type=int, default=1, help="for torch; it changes the result")
    parser.add_argument("--out", type=Path, help="the run folder; a new runs/sb3-ALGO-N by default")
    parser.add_argument("--episodes", type=int, default=64, help="for the final comparison")
    args = parser.parse_args()
    if args.out and args.out.exists():
        parser.error(f"{args.out} already exists. Choose another --out.")
    folders = (Path(f"runs/sb3-{args.algo}-{number}") for number in itertools.count(1))
    args.out = args.out or next(folder for folder in folders if not folder.exists())
    return args


def main():
    args = parse_args()
    scenario = tf_gym.load_scenario(args.scenario, trace=args.trace)
    torch.set_num_threads(args.threads)

    # The environment. Short episodes show more mixes of jobs in the same number of steps.
    venv = tf_gym.make_sb3_vec_env(
        128,
        scenario=tf_gym.load_scenario(scenario, {"control": {"episode_steps": 96}}),
        placement=["tiresias", "tiresias", "tiresias", "hived"],
        observations="rows",
        actions="nodes",  # A limit for each node. "discrete" sets one for each job.
        reward="additive",
        hold=HOLD,
        engine=args.engine,
    )
    venv = PairedEpisodes(venv, copies=4)

    # The algorithm. Little of an action's effect outlasts its hold, so the discount is steep.
    shared = {
        "gamma": 0.5,
        "ent_coef": 0.025,
        "learning_rate": lambda left: 2e-3 * min(1, 2 * left),
        "policy_kwargs": {"net_arch": {"pi": [128, 64], "vf": [32]}},
        "seed": args.seed,
        "device": "cpu",
        "tensorboard_log": str(args.out.parent),  # Runs there share their baselines' lines.
    }
    if args.algo == "ppo":
        model = PPO(ClusterPolicy, venv, n_steps=12, batch_size=512, n_epochs=1, **shared)
    else:
        model = A2C(
            ClusterPolicy, venv, n_steps=4, normalize_advantage=True, use_rms_prop=False, **shared
        )

    # Training, with the score on val and the baselines' lines on one TensorBoard chart.
    args.out.mkdir(parents=True)
    model.set_logger(configure(str(args.out), ["tensorboard"]))
    start_s, start_cpu_s = time.monotonic(), time.process_time()
    model.learn(args.steps // HOLD, EdpCallback(scenario=scenario), progress_bar=True)
    minutes, cpu_minutes = (
        (time.monotonic() - start_s) / 60,
        (time.process_time() - start_cpu_s) / 60,
    )
    print(f"Trained in {minutes:.1f} minutes, and {cpu_minutes:.1f} CPU minutes.")

    # The hold was for learning. The saved controller acts at every step.
    save_run(model, args.out, hold=1)

    # Choose between runs on val, and keep test for the final figures.
    rows = {"all-rack": "all-rack", "tuned": "tuned", "new": args.out}
    table = tf_gym.compare(rows, scenario=scenario, episodes=args.episodes, split="val")
    columns = ["placement", "controller", "edp_ratio", "throughput_ratio", "worst_job_slowdown"]
    print(table[columns].to_string(index=False, float_format="%.3f"))
    print(f"See the learning curve with: tensorboard --logdir {shlex.quote(str(args.out.parent))}")


if __name__ == "__main__":
    main()
