"""Two writers, damage, interruptions, and errors in users' own code."""

import shutil
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import gymnasium as gym
import pytest
from tensorboard.plugins.hparams import metadata

import tf_gym
from tests.training.test_train import train
from tf_gym.evaluation.tensorboard import RunLabels, hparams_of
from tf_gym.importers.site import update_site

QUICK = {"scenario": {"control": {"episode_steps": 4}}, "episodes": 10, "placements": ["hived"]}
OPTIONS = ("--set", "control.episode_steps=4", "--episodes", 16, "--placements", "hived")
MINE = """
import sys
import numba

class TwoPartError(Exception):
    def __init__(self, what, why):
        super().__init__(f"{what}, {why}")

class Raising:
    def __init__(self, error):
        self.error = error
    def predict(self, *args, **options):
        if options["state"]:
            raise self.error
        return [0, 0, 0, 1] * 32, 1

def missing(env):
    return Raising(FileNotFoundError(2, "no weights"))

def two_part(env):
    return Raising(TwoPartError("odd", "very"))

@numba.njit("f8(f8)", nogil=True)
def spin(x):
    while x > 0:
        x = (x * 1.5) % 7 + 1
    return x

def stuck(env):
    print("stuck", file=sys.stderr, flush=True)
    spin(1.0)
"""


@pytest.fixture
def mine(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "users_own.py").write_text(MINE)
    yield
    sys.modules.pop("users_own", None)


def test_a_second_comparison_in_one_folder_gets_its_own(tmp_path):
    inner = []

    def meanwhile(share):
        if not inner:
            inner.append(tf_gym.compare(["all-rack"], logdir=tmp_path, **QUICK))

    outer = tf_gym.compare(["zeus"], logdir=tmp_path, on_progress=meanwhile, **QUICK)
    assert (outer.attrs["logdir"], inner[0].attrs["logdir"]) == (
        str(tmp_path),
        str(tmp_path / "compare-1"),
    )
    assert "zeus" in (tmp_path / "table.csv").read_text()
    assert "all-rack" in (tmp_path / "compare-1" / "table.csv").read_text()


def test_a_live_run_cannot_be_resumed_beside_it(tmp_path):
    refusals = []

    def meanwhile(share):
        with pytest.raises(ValueError, match="Another run is writing") as refusal:
            train("ppo", tmp_path, resume=True)
        refusals.append(refusal)

    train("ppo", tmp_path, on_progress=meanwhile)
    assert refusals
    assert train("ppo", tmp_path, resume=True)["trained_steps"] > 0


def test_a_run_that_was_killed_at_its_first_write_can_start_again(tmp_path):
    for name in ".lock", ".run.0123abcd.json":
        (tmp_path / name).write_text("")
    assert train("ppo", tmp_path)["trained_steps"] > 0


def test_damage_inside_a_file_and_another_runs_files_are_refused(tmp_path):
    ours, theirs, env = tmp_path / "ours", tmp_path / "theirs", gym.make("Thunderfield-v0")
    train("dl-amcc", ours)
    train("dl-amcc", theirs, seed=1)
    uses = {
        "weights.safetensors": lambda: tf_gym.load_controller(ours, env),
        "checkpoint.safetensors": lambda: train("dl-amcc", ours, resume=True),
    }
    for name, use in uses.items():
        data = bytearray((ours / name).read_bytes())
        data[len(data) // 2 : len(data) // 2 + 4096] = bytes(4096)
        for damaged in data, (theirs / name).read_bytes():
            (ours / name).write_bytes(damaged)
            with pytest.raises(ValueError, match=rf"{name}.*damaged.*another run"):
                use()


def test_runs_with_the_same_last_names_are_two_rows_in_hparams(tmp_path):
    labels, folders = RunLabels("a", "hived", "x", "val", 0), ("fast", "slow")
    starts = [hparams_of(tmp_path / name / "seed0/hived/a", labels).value[0] for name in folders]
    contents = [start.metadata.plugin_data.content for start in starts]
    assert len({metadata.parse_session_start_info_plugin_data(c).group_name for c in contents}) == 2


@pytest.mark.usefixtures("mine")
def test_a_users_error_keeps_its_traceback(cli, tmp_path):
    with pytest.raises(FileNotFoundError, match="no weights"):
        cli("compare", "--controllers", "users_own:missing", *OPTIONS)
    with pytest.raises(RuntimeError, match=r"(?s)users_own.py.*TwoPartError: odd, very"):
        cli("compare", "--controllers", "users_own:two_part", "--workers", 2, *OPTIONS)
    (tmp_path / "needy.py").write_text("import not_installed_anywhere")
    with pytest.raises(ModuleNotFoundError, match="not_installed_anywhere"):
        cli("compare", "--controllers", "needy:build", *OPTIONS)


@pytest.mark.usefixtures("mine")
def test_ctrl_c_ends_a_compiled_call_that_never_returns():
    program = shutil.which("tf-gym", path=sys.prefix + "/bin")
    command = [program, "compare", "--controllers", "users_own:stuck"]
    # A shell starts background jobs with the signal ignored, and children inherit that.
    heed = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)  # noqa: E731
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, preexec_fn=heed) as process:
        try:
            assert any("stuck" in line for line in process.stderr)
            threading.Event().wait(0.3)
            process.send_signal(signal.SIGINT)
            assert process.wait(60) == 130
        finally:
            process.kill()
        assert "Interrupted" in process.stderr.read()


def test_a_run_folder_never_names_a_placement_to_run(tmp_path):
    def first_nodes(job, free):
        return free.gpus.cumsum().clip(max=job.gpus) - (free.gpus.cumsum() - free.gpus).clip(
            max=job.gpus
        )

    train("ppo", tmp_path, placement=first_nodes)
    with pytest.raises(ValueError, match="differs in its placement"):
        train("ppo", tmp_path, resume=True)
    assert train("ppo", tmp_path, resume=True, placement=first_nodes)["trained_steps"] > 0
    with pytest.raises(ValueError, match="Unknown placement 'os:getcwd'"):
        train("ppo", tmp_path / "other", config={"variations": [{"placement": "os:getcwd"}]})


def test_imports_into_one_file_at_once_all_arrive(tmp_path):
    keys = "pods", "racks_per_pod", "nodes_per_rack", "gpus_per_node", "nics_per_node"
    with ThreadPoolExecutor(len(keys)) as pool:
        list(
            pool.map(
                lambda key: update_site(tmp_path / "site.toml", {"cluster": {key: 3}}, key), keys
            )
        )
    cluster = tf_gym.load_scenario(tmp_path / "site.toml").cluster
    assert [getattr(cluster, key) for key in keys] == [3] * len(keys)
