"""Halves and doubles each setting of `zeus`, `pid` and `rule` on val, against the shipped ones.

A row well below 1 would mean that the baseline is weaker than it need be.
"""

import argparse
import functools

import tf_gym
from tf_gym.controllers.pid import Gains, Pid
from tf_gym.controllers.rule import Guard, Rule
from tf_gym.controllers.zeus import Sweep, Zeus


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scenario", help="each id's own by default")
    parser.add_argument("--episodes", type=int, default=48)
    parser.add_argument("--workers", type=int, default=1)
    args = parser.parse_args()
    tried = ("zeus", Zeus, Sweep()), ("pid", Pid, Gains()), ("rule", Rule, Guard())
    for name, build, shipped in tried:
        controllers = {
            f"{name} {key}={value * factor:g}": functools.partial(
                build, settings=shipped._replace(**{key: value * factor})
            )
            for key, value in shipped._asdict().items()
            for factor in (0.5, 2)
        }
        env = "ThunderfieldSite-v0" if build is Rule else None
        table = tf_gym.compare(controllers, baseline=name, split="val", env=env, **vars(args))
        ratios = table.pivot(index="controller", columns="placement", values="edp_ratio")
        print(ratios.to_string(float_format="%.4f"), end="\n\n", flush=True)


if __name__ == "__main__":
    main()
