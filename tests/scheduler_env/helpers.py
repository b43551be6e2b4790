"""Small episodes of the scheduler id, and policies that play them."""

import gymnasium as gym
import numpy as np

import tf_gym

ID = "ThunderfieldScheduler-v0"
SHORT = {"workload": {"days": 0.25}}
# Cuts so deep, and so early in an episode, that jobs must pause.
DEEP_CUTS = {
    "workload": {"days": 0.75},
    "power": {"feed": {"cut_chance": 1, "cut_low": 0.45, "cut_high": 0.6}},
}


def make(preset="queue", changes=SHORT, **options):
    return gym.make(ID, scenario=tf_gym.load_scenario(preset, changes), **options).unwrapped


class Random:
    def __init__(self, env, seed=0):
        self.rng = np.random.default_rng(seed)

    def predict(self, obs, **_):
        return self.rng.integers([4, 3, 4, 3]), None


def scripted(*actions):
    """A factory whose policy takes these actions in turn, and then repeats the last."""

    class Script:
        def __init__(self, env):
            self.left = list(actions)

        def predict(self, obs, **_):
            return self.left.pop(0) if len(self.left) > 1 else self.left[0], None

    return Script


def finish(env, obs, policy):
    """Plays on to the end. Returns each step's five values."""
    steps = []
    while not steps or not (steps[-1][2] or steps[-1][3]):
        steps.append(env.step(policy.predict(steps[-1][0] if steps else obs)[0]))
    return steps


def play(env, controller, episode=0):
    obs, _ = env.reset(options={"episode": episode})
    return finish(env, obs, tf_gym.load_controller(controller, env))


def write_trace(path, rows, header="submit_s,gpus,duration_s"):
    path.write_text("\n".join([header, *(",".join(map(str, row)) for row in rows)]) + "\n")
    return path
