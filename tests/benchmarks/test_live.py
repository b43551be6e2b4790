"""The live loop's benchmarks at a tiny size. tests/live/test_whole.py runs the kills."""

import re
import shutil
import subprocess
import sys

import pytest

from benchmarks import page
from benchmarks.live import costs, slurm, slurm_policy
from benchmarks.testbed.network import lack

needs_cc = pytest.mark.skipif(
    sys.platform != "linux" or not shutil.which("cc"), reason="needs Linux and a C compiler"
)
needs_slurm = pytest.mark.skipif(
    bool(lack()) or not shutil.which("slurmctld"), reason=lack() or "Slurm is not installed"
)
ROOT = page.DOCS.parent


@needs_cc
def test_costs_times_a_decision_and_a_bucket(run, docs):
    printed = run(costs, "--write", _CONTROLLERS=("all-rack",), _JOB_NODES=(2, 1), _STEPS=1)
    assert re.search(r"A decision by `all-rack` .* \| \d+\.\d% \|", printed)
    assert [float(ms) > 0 for ms in re.findall(r"ranks \| (\S+) ms", printed)] == [True] * 2
    assert printed in (docs / "live.md").read_text("utf-8")


@needs_cc
def test_costs_gives_what_attach_adds_within_its_interval(run, monkeypatch):
    for service in "start_agent", "start_control":  # A job runs without them, and starts sooner.
        monkeypatch.setattr(costs.LocalSite, service, lambda *_: None)
    printed = run(costs, "--attach", _MODELS=((8, 1, 1, 20),), until=lambda *_: None)
    added, low, high = map(float, re.findall(r"([+-][\d.]+)%", printed))
    assert low <= added <= high


def in_a_process(module, preamble):
    """`main` leaves the machine's network, which the tests' own process must not."""
    program = f"import {module.__name__} as module\n{preamble}\nmodule.main()"
    done = subprocess.run([sys.executable, "-c", program], cwd=ROOT, capture_output=True, text=True)
    if "allows no network namespace" in done.stderr:
        pytest.skip(done.stderr)
    return done


ONE_JOB = """
policy = "format_version = 1\\n[[rules]]\\nlimit_w = 300"
module._choose_policy = lambda folder: (folder / "policy.toml").write_text(policy)
module._JOBS = [("One GPU", None, "--gres=gpu:1", 1, 1)]
module._check_other_files = lambda *_: None
"""


@needs_cc
@needs_slurm
def test_a_real_slurms_prolog_sets_a_limit_and_its_epilog_restores_it():
    done = in_a_process(slurm_policy, ONE_JOB)
    assert done.returncode == 0, done.stderr
    assert "One GPU: lowered to [300.0] W, and afterwards to []." in done.stdout


@needs_cc
@needs_slurm
def test_the_example_script_gives_each_task_its_rack_and_its_agent(docs):
    # Four ranks of PyTorch, with their agents and a controller, would take too long.
    (docs / "examples" / "live" / "train.py").write_text(
        "from os import environ as e\nprint(e['SLURM_TOPOLOGY_ADDR'], e['TF_GYM_AGENT'][-1])"
    )
    without_services = f"""
from benchmarks.live.local_site import LocalSite
LocalSite.start_agent = LocalSite.start_control = module.until = lambda *_: None
module.page.DOCS = module.Path({str(docs)!r})
"""
    done = in_a_process(slurm, without_services)
    tasks = [f"spine.leaf{node % 2}.node{node} {node}" for node in range(4)]
    assert sorted(done.stdout.strip().splitlines()) == sorted(tasks)
    assert "The job was not grouped by its racks." in done.stderr
