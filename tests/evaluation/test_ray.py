import json
import os
import subprocess
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path

import pytest

import tf_gym

pytestmark = pytest.mark.skipif(not find_spec("ray"), reason="needs the ray extra")

# Ray reads these on import, so the cluster and its clients are processes of their own.
LOOPBACK_ONLY = os.environ | {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # On any system: use loopback, and probe nothing.
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_enable_metrics_collection": "0",
    "PYTHONPATH": str(Path(tf_gym.__file__).parents[1]),
}

# A controller that kills the first worker to reach a tenth step.
CONTROLLER = """
import os, pathlib, signal

class Rack:
    def __init__(self, env):
        self.action = env.unwrapped.build_action([0, 1, 0], 0.5)

    def predict(self, obs, state=None, episode_start=None, deterministic=True):
        if state == 10 and not pathlib.Path("killed").exists():
            pathlib.Path("killed").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return self.action, (state or 0) + 1
"""

ERRORS = """
import os, socket, sys, pytest
from tf_gym.evaluation.parallel import run_tasks
from tf_gym.support.errors import InputError

def refuse(task):
    raise InputError("No such thing.")

with socket.socket() as deaf, pytest.raises(InputError, match="Cannot reach"):
    deaf.bind(("127.0.0.1", 0))
    run_tasks(abs, [0], ray_address="127.0.0.1:%d" % deaf.getsockname()[1])
with pytest.raises(InputError, match="^No such thing.$"):
    run_tasks(refuse, [0], ray_address=sys.argv[1])
with pytest.raises(ChildProcessError):
    run_tasks(lambda task: os._exit(1), [0], ray_address=sys.argv[1])
"""


@pytest.fixture(scope="module")
def address():
    # Not under tmp_path, whose length would pass the limit on a socket's name.
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        command = [sys.executable, Path(__file__).with_name("ray_head.py"), folder]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with subprocess.Popen(command, env=LOOPBACK_ONLY, text=True, **pipes) as head:
            found = head.stdout.readline().strip()
            assert found.startswith("127.0.0.1:")
            yield found


def _python(folder, code, *args):
    command = [sys.executable, "-c", code, *args]
    done = subprocess.run(
        command, cwd=folder, env=LOOPBACK_ONLY, text=True, capture_output=True, timeout=600
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_ray_equals_serial_though_a_worker_is_killed(address, tmp_path):
    (tmp_path / "mine.py").write_text(CONTROLLER)
    command = [
        *("from tf_gym.cli.main import main; main()", "compare", "--json", "--split=val"),
        *("--controllers=mine:Rack", "--episodes=20", "--set=control.episode_steps=16"),
    ]
    on_ray = json.loads(_python(tmp_path, *command, "--ray", address))
    assert (tmp_path / "killed").exists()
    serial = json.loads(_python(tmp_path, *command))
    assert on_ray["rows"] == serial["rows"]
    assert serial["rows"][0]["edp_ratio"] != 1


def test_tasks_on_ray_find_relative_paths(address, tmp_path):
    (tmp_path / "here.txt").write_text("found")
    code = (
        "import pathlib, sys; from tf_gym.evaluation.parallel import run_tasks; "
        "print(run_tasks(pathlib.Path.read_text, [pathlib.Path('here.txt')], 1, sys.argv[1]))"
    )
    assert "found" in _python(tmp_path, code, address)


def test_failures_on_ray_are_explained(address, tmp_path):
    _python(tmp_path, ERRORS, address)
