"""The compile cache, tried on a copy of the package that holds only a toy kernel."""

import os
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import tf_gym

CALLEE = """
from tf_gym.compiled.jit import inner

@inner
def scaled(x):
    return {factor} * x
"""
CALLER = """
from tf_gym.callee import scaled
from tf_gym.compiled.jit import kernel

@kernel
def answer(x):
    return scaled(x) + 1
"""


@pytest.fixture
def package(tmp_path):
    root = tmp_path / "site" / "tf_gym"
    for name in "compiled", "support", "telemetry":
        source = Path(tf_gym.__file__).parent / name
        shutil.copytree(source, root / name, ignore=shutil.ignore_patterns("__pycache__"))
    (root / "__init__.py").touch()
    (root / "callee.py").write_text(CALLEE.format(factor=2))
    (root / "caller.py").write_text(CALLER)
    return root


def run(package, cache, first="pass"):
    """The kernel's answer for 10 in a new process, and what that process said on stderr."""
    code = f"{first}; from tf_gym.caller import answer; print(answer(10))"
    environment = os.environ | {"NUMBA_CACHE_DIR": str(cache), "PYTHONDONTWRITEBYTECODE": "1"}
    done = subprocess.run(
        [sys.executable, "-c", code],
        cwd=package.parent,
        env=environment,
        capture_output=True,
        text=True,
        check=True,
    )
    return int(done.stdout), done.stderr


def test_only_the_first_run_compiles_until_a_callee_is_edited(package, tmp_path):
    notice = "tf_gym: compiling the simulator; later runs use the cache.\n"
    assert run(package, tmp_path) == (21, notice)
    assert run(package, tmp_path) == (21, "")
    (package / "callee.py").write_text(CALLEE.format(factor=3))
    assert run(package, tmp_path) == (31, notice)


def test_processes_that_start_together_compile_once(package, tmp_path):
    with ThreadPoolExecutor(2) as pool:
        results = list(pool.map(lambda _: run(package, tmp_path), range(2)))
    assert sorted((answer, "compiling" in said) for answer, said in results) == [(21, 0), (21, 1)]


def test_a_kernel_inside_another_is_compiled_only_as_part_of_it(package, tmp_path):
    (package / "callee.py").write_text(CALLEE.format(factor=2).replace("inner", "kernel"))
    collects_again = "import gc, tf_gym.caller as c; c.answer(1); assert gc.isenabled()"
    assert run(package, tmp_path, collects_again)[0] == 21
    assert len(list(tmp_path.rglob("*.nbc"))) == 1


def test_an_edit_during_a_run_does_not_spoil_the_next(package, tmp_path):
    edit = f"open(c.__file__, 'w').write({CALLEE.format(factor=3)!r})"
    assert run(package, tmp_path, f"import tf_gym.callee as c; {edit}")[0] == 21
    assert run(package, tmp_path)[0] == 31


def test_a_read_only_installation_runs_with_or_without_a_cache(package, tmp_path):
    # Permissions do not stop root. So nothing may be written, and the bad cache is under a file.
    before = sorted(package.rglob("*"))
    for path in (package, *before):
        path.chmod(0o555)
    (tmp_path / "file").touch()
    try:
        assert run(package, tmp_path / "cache")[0] == 21
        answer, notice = run(package, tmp_path / "file" / "cache")
    finally:
        for path in (package, *before):
            path.chmod(0o755)
    assert answer == 21
    assert "set NUMBA_CACHE_DIR" in notice
    assert sorted(package.rglob("*")) == before


def test_only_our_own_long_unused_folders_are_pruned(package, tmp_path):
    root = tmp_path / "tf_gym"
    ages_days = {f"tf_gym.caller-{'a' * 16}": 8, f"tf_gym.caller-{'b' * 16}": 6, "notes": 8}
    for name, days in ages_days.items():
        (root / name).mkdir(parents=True)
        (root / name / "code").touch()
        os.utime(root / name, (time.time() - days * 86400,) * 2)
    run(package, tmp_path)
    assert [(root / name).exists() for name in ages_days] == [False, True, True]


def test_an_edit_behind_a_packages_init_is_seen(package, tmp_path):
    (package / "folder").mkdir()
    (package / "folder" / "__init__.py").write_text("from tf_gym.callee import scaled\n")
    (package / "caller.py").write_text(CALLER.replace("tf_gym.callee", "tf_gym.folder"))
    assert run(package, tmp_path)[0] == 21
    (package / "callee.py").write_text(CALLEE.format(factor=3))
    assert run(package, tmp_path)[0] == 31


@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
def test_a_damaged_cache_heals(package, tmp_path, suffix):
    run(package, tmp_path)
    (path,) = tmp_path.rglob(f"*.{suffix}")
    data = path.read_bytes()
    path.write_bytes(data[:30] if suffix == "nbi" else data[:600] + bytes(200) + data[800:])
    answer, notice = run(package, tmp_path)
    assert (answer, "compiling" in notice) == (21, True)
    assert run(package, tmp_path) == (21, "")


def test_a_full_cache_names_itself_and_spoils_nothing(package, tmp_path):
    limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))"
    answer, notice = run(package, tmp_path, limit)
    assert (answer, f"compile cache, {tmp_path}" in notice) == (21, True)
    assert run(package, tmp_path)[0] == 21


OWN_TASK = """
import os
import settings
from settings import FACTOR, helper
from tf_gym.compiled.jit import inner

OFFSET = int(os.environ.get("OFFSET", 0))

@inner
def scaled(x):
    return FACTOR * helper(x) + settings.TABLE[1] + OFFSET
"""
OWN_SETTINGS = """
import numpy as np
from tf_gym.compiled.jit import inner

FACTOR, TABLE = 2, np.array([0, 100])

@inner
def helper(x):
    return x + 0
"""
FOR_TASK = """
import task
from tf_gym.compiled.jit import kernel, per_module

@per_module
def compiled(task):
    return kernel(lambda x: task.scaled(x), task)

def answer(x):
    return compiled(task)(x)
"""


def test_whatever_a_users_task_takes_from_elsewhere_is_seen(package, tmp_path):
    (package / "caller.py").write_text(FOR_TASK)
    (package.parent / "task.py").write_text(OWN_TASK)
    settings, text = package.parent / "settings.py", OWN_SETTINGS
    settings.write_text(text)
    assert run(package, tmp_path)[0] == 120
    assert run(package, tmp_path) == (120, "")
    for old, new, answer in ("= 2,", "= 3,", 130), ("100]", "200]", 230), ("+ 0", "+ 1", 233):
        text = text.replace(old, new)
        settings.write_text(text)
        assert run(package, tmp_path)[0] == answer
    reload = (
        "import importlib, os, task, tf_gym.caller as c; c.answer(10); "
        "os.environ['OFFSET'] = '5'; importlib.reload(task)"
    )
    assert run(package, tmp_path, reload)[0] == 238
