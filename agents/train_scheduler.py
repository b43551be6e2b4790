"""Stock PPO learns to run a cluster's queue: the environment, the policy and the algorithm.

python agents/train_scheduler.py                             # as `make schedule` runs it
python agents/train_scheduler.py --reward accrued --gamma 0  # the open problem

`tf-gym train ppo --env ThunderfieldScheduler-v0` is this algorithm with checkpoints.
"""

import argparse
import itertools
import shlex
import time
from pathlib import Path

import torch
from stable_baselines3 import PPO
from stable_baselines3.common.logger import configure

import tf_gym
from tf_gym.sb3 import EdpCallback, save_run

ID = "ThunderfieldScheduler-v0"


def parse_args():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--scenario", default="queue")
    parser.add_argument("--trace", help="a job trace to use instead of generated jobs")
    parser.add_argument("--reward", choices=["forecast", "accrued"], default="forecast")
    parser.add_argument("--gamma", type=float, default=0.9)
    parser.add_argument("--steps", type=int, default=300_000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--out", type=Path, help="the run folder; a new runs/schedule-N by default")
    parser.add_argument("--episodes", type=int, default=16, help="for each score")
    args = parser.parse_args()
    if args.out and args.out.exists():
        parser.error(f"{args.out} already exists. Choose another --out.")
    folders = (Path(f"runs/schedule-{number}") for number in itertools.count(1))
    args.out = args.out or next(folder for folder in folders if not folder.exists())
    return args


def main():
    args = parse_args()
    scenario = tf_gym.load_scenario(args.scenario, trace=args.trace)
    torch.set_num_threads(1)

    # The environment. Episodes differ widely, so each update should see many of them.
    venv = tf_gym.make_sb3_vec_env(32, env=ID, scenario=scenario, reward=args.reward)

    # The algorithm. The forecast pays most of an action's effect at once, so the horizon is short.
    model = PPO(
        "MlpPolicy",
        venv,
        n_steps=128,
        batch_size=512,
        n_epochs=5,
        gamma=args.gamma,
        gae_lambda=0.5,
        learning_rate=lambda left: 2e-3 * max(left, 0.02),
        seed=args.seed,
        device="cpu",
    )

    # Training, with the score on val beside the schedulers' lines on one TensorBoard chart.
    args.out.mkdir(parents=True)
    model.set_logger(configure(str(args.out), ["tensorboard"]))
    start_s = time.process_time()
    model.learn(args.steps, EdpCallback(args.episodes, args.steps / 10), progress_bar=True)
    print(f"Trained and scored in {(time.process_time() - start_s) / 60:.1f} CPU minutes.")
    save_run(model, args.out)

    # Choose between runs on val, and keep test for the final figures.
    rows = {"compacting": "compacting", "rule": "rule", "new": args.out}
    table = tf_gym.compare(rows, env=ID, scenario=scenario, episodes=args.episodes, split="val")
    columns = ["controller", "edp_ratio", "energy_ratio", "jct_ratio", "weighted_jct_ratio"]
    print(table[columns].to_string(index=False, float_format="%.3f"))
    print(f"See the learning curve with: tensorboard --logdir {shlex.quote(str(args.out))}")


if __name__ == "__main__":
    main()
