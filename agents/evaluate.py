"""Compares a controller of your own with the shipped ones. Copy this file and edit `Mine`.

python agents/evaluate.py                     # Mine against the shipped controllers
python agents/evaluate.py runs/a runs/b       # and these training seeds, as one row
"""

import argparse

import numpy as np

import tf_gym


class Mine:
    """One micro-cluster a rack, and less power for GPUs that a slower node keeps waiting."""

    def __init__(self, env):
        self.env = env.unwrapped
        self.compute_time = self.env.node_features.index("relative_compute_time")

    def predict(self, observation, state=None, episode_start=None, deterministic=True):
        _, nodes = self.env.split_observation(observation)  # (nodes, stack, features)
        early = nodes[..., self.compute_time].max(axis=-1) < 0.9
        return self.env.build_action(logits=[0, 1, 0], power=np.where(early, 0.5, 1.0)), state


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("runs", nargs="*", help="run folders of one method, one for each seed")
    parser.add_argument("--against", default="static,tuned,dl-amcc,ppo")
    parser.add_argument("--scenario", default="default")
    parser.add_argument("--episodes", type=int, default=256)
    parser.add_argument("--split", default="val", help="keep test for the final figures")
    parser.add_argument("--logdir", default="runs/evaluate")
    args = parser.parse_args()

    controllers = {name: name for name in args.against.split(",")} | {"mine": Mine}
    if args.runs:
        controllers["trained"] = args.runs
    table = tf_gym.compare(
        controllers,
        scenario=args.scenario,
        episodes=args.episodes,
        split=args.split,
        logdir=args.logdir,
    )
    table["edp_ci95"] = ["{:.3f} to {:.3f}".format(*interval) for interval in table["edp_ci95"]]
    columns = ["placement", "controller", "edp_ratio", "edp_ci95", "throughput_ratio"]
    print(table[columns].to_string(index=False, float_format="%.3f"))
    print(f"See the charts with: tensorboard --logdir {table.attrs['logdir']}")


if __name__ == "__main__":
    main()
