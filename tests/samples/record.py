"""Records what tests/test_promises.py and test_stored_formats.py hold the product to.

python -m tests.samples.record surface    after adding a public name, key or flag
python -m tests.samples.record formats N  into a new folder, format-N, when version N is released

A released sample is never recorded again.
"""

import ast
import hashlib
import inspect
import json
import re
import shutil
import sys
import tempfile
from pathlib import Path

import gymnasium as gym
import numpy as np
import typer

import tf_gym
import tf_gym.runtime
import tf_gym.sb3
from tests.samples import site_files
from tf_gym.cli.main import app
from tf_gym.scenario.loading import preset_names
from tf_gym.scheduling.custom import FreeGpus, JobRequest
from tf_gym.scheduling.public import Queue

SAMPLES = Path(__file__).parent
RELEASED_SURFACE, ADDED_SURFACE = SAMPLES / "surface.txt", SAMPLES / "surface-added.txt"
# Short, because rounding differs between processors and contention amplifies it.
STEPS = 6
TINY_RUN = {
    "variations": [{}],
    "episode_steps": 8,
    "val_episodes": 2,
    "batch_size": 16,
}
LEARNERS = {
    "ppo": {"hidden": [4], "critic_hidden": [4], "envs": 4, "n_steps": 4, "round_steps": 64},
    "dl-amcc": {"hidden": [8, 8, 8], "rounds": 1, "inputs": {"features": ["power", "limit"]}},
}


SCHEDULER = {"env": "ThunderfieldScheduler-v0", "scenario": {"workload": {"days": 0.25}}}


def call(name, function):
    """A name with its parameters and their defaults."""
    parameters = inspect.signature(function).parameters.values()
    bare = [p.replace(annotation=p.empty) for p in parameters if p.name != "self"]
    return f"{name}{inspect.Signature(bare)}"


def members(name, kind):
    public = {key: value for key, value in vars(kind).items() if not key.startswith("_")}
    for key, value in public.items():
        yield call(f"{name}.{key}", value) if inspect.isfunction(value) else f"{name}.{key}"


def settings(prefix, values):
    for key, value in values.items():
        if isinstance(value, dict) and value and all(map(str.isidentifier, value)):
            yield from settings(f"{prefix}.{key}", value)
        else:
            yield f"{prefix}.{key} = {json.dumps(value)}"


def flags(name, command):
    yield from (f"{name} {option}" for parameter in command.params for option in parameter.opts)
    for word, below in getattr(command, "commands", {}).items():
        yield from flags(f"{name} {word}", below)


def surface():
    """Every public name, signature, setting, preset, info key and flag, one a line."""
    lines = []
    for module in (tf_gym, tf_gym.runtime, tf_gym.sb3):
        for key in module.__all__:
            name, value = f"{module.__name__}.{key}", getattr(module, key)
            plain = value is tf_gym.Scenario or not callable(value)
            lines += [name] if plain else [call(name, value)]
            lines += members(name, value) if inspect.isclass(value) and not plain else []
    env, envs = gym.make("Thunderfield-v0").unwrapped, gym.make_vec("Thunderfield-v0")
    lines += [call("gym.make", type(env)), call("gym.make_vec", type(envs))]
    for kind in type(env).__mro__:
        lines += members("env.unwrapped", kind) if kind.__module__.startswith("tf_gym") else []
    lines += members("cluster", Queue)
    lines += [f"placement {kind.__name__}{list(kind._fields)}" for kind in (JobRequest, FreeGpus)]
    lines += [f"row {hashlib.sha256(' '.join(env.row_features).encode()).hexdigest()[:12]}"]
    lines += [f"info {key}" for key in env.reset(seed=0)[1]]
    lines += [f"feature {index:02} {name}" for index, name in enumerate(env.node_features)]
    lines += settings("scenario", tf_gym.Scenario().model_dump(mode="json"))
    lines += [
        f"preset {name} {tf_gym.load_scenario(name).fingerprint()}" for name in preset_names()
    ]
    lines += flags("tf-gym", typer.main.get_command(app))
    return sorted(lines)


def parameters(line):
    """A signature's positional and keyword-only parameters, as names and whether optional."""
    # An enum's default is printed in a form that is not Python.
    text = re.sub(r"<([\w.]+): [^>]*>", r"\1", line[line.index("(") :])
    found = ast.parse(f"def f{text}: pass").body[0].args
    defaults = [None] * (len(found.args) - len(found.defaults)) + found.defaults
    positional, keywords = (
        [(name.arg, value is not None) for name, value in zip(*pair, strict=True)]
        for pair in ((found.args, defaults), (found.kwonlyargs, found.kw_defaults))
    )
    return positional, keywords + [("**", True)] * bool(found.kwarg)


def keeps(present, promised):
    """Whether every call that one line of the surface allows is allowed by another."""
    name = re.match(r"[\w.]+\(", promised)
    if not name or not present.startswith(name[0]):
        return present == promised
    (old, old_keywords), (new, new_keywords) = parameters(promised), parameters(present)
    rest = dict(new[len(old) :] + new_keywords)
    kept = all(rest.pop(key, ...) == default for key, default in old_keywords)
    return new[: len(old)] == old and kept and all(rest.values())


def unpromised(present, promised):
    """The lines of the present surface that no promise covers."""
    return [line for line in present if not any(keeps(line, old) for old in promised)]


def trajectory(placement):
    """Rewards, infos and the newest readings of a few steps of `default`."""
    env = gym.make("Thunderfield-v0", placement=placement).unwrapped
    # With this seed, jobs cross pods under both placements.
    env.reset(seed=4)
    actions = np.sin(np.arange(STEPS * 128.0).reshape(STEPS, 128) ** 2)
    observations, rewards, _, _, infos = zip(*map(env.step, actions), strict=True)
    cluster, nodes = env.split_observation(np.array(observations))
    return {
        "rewards": list(rewards),
        "cluster": cluster[:, 0].ravel().tolist(),
        "feature_means": nodes[:, :, 0].mean(axis=1).ravel().tolist(),
        "node_means": nodes[-1].mean(axis=(1, 2)).tolist(),
    } | {key: [info[key] for info in infos] for key in infos[0]}


def scheduler_actions_of(run):
    """What a run folder's controller for the scheduler's id does on made-up observations."""
    env = gym.make(SCHEDULER["env"])
    obs = 5 * np.sin(np.arange(8.0 * env.observation_space.shape[0]) ** 2).reshape(8, -1)
    return tf_gym.load_controller(str(run), env).predict(np.float32(obs))[0].ravel().tolist()


def actions_of(run):
    """What a run folder's controller does on made-up telemetry."""
    env = gym.make("Thunderfield-v0", scenario="small")
    obs = 0.4 + 0.4 * np.sin(np.arange(env.observation_space.shape[0], dtype=float) ** 2)
    return tf_gym.load_controller(str(run), env).predict(np.float32(obs))[0].tolist()


def compare_into(folder):
    tf_gym.compare({"static": "static"}, scenario="small", episodes=2, logdir=folder)


def compare_schedulers_into(folder):
    tf_gym.compare({"rule": "rule"}, episodes=2, logdir=folder, **SCHEDULER)


def write_lists(path, lists):
    rounded = {key: [float(f"{value:.7g}") for value in values] for key, values in lists.items()}
    rows = ",\n".join(f'"{key}": {json.dumps(values)}' for key, values in rounded.items())
    path.write_text(f"{{\n{rows}\n}}\n")


def record_formats(scratch, folder):
    compare_into(scratch)
    compare_schedulers_into(scratch / "scheduler")
    for kind, config in LEARNERS.items():
        tf_gym.train(kind, scratch / kind, scenario="small", config=TINY_RUN | config, steps=32)
    config = LEARNERS["ppo"] | {"variations": [{}], "val_episodes": 2, "batch_size": 16}
    tf_gym.train("ppo", scratch / "scheduler" / "ppo", config=config, steps=32, **SCHEDULER)
    site_files.write_into(scratch)
    actions = {kind: actions_of(scratch / kind) for kind in LEARNERS}
    actions["scheduler"] = scheduler_actions_of(scratch / "scheduler" / "ppo")
    write_lists(scratch / "actions.json", actions)
    shutil.copytree(scratch, folder, ignore=shutil.ignore_patterns("events.*", ".*"))


if __name__ == "__main__":
    if "surface" in sys.argv:
        added = unpromised(surface(), RELEASED_SURFACE.read_text().splitlines())
        ADDED_SURFACE.write_text("".join(f"{line}\n" for line in added))
    if "formats" in sys.argv:
        with tempfile.TemporaryDirectory() as folder:
            record_formats(Path(folder), SAMPLES / f"format-{int(sys.argv[-1])}")
