"""The testbed's commands, on a tiny fabric where there may be one, and otherwise on a stand-in."""

import json
import subprocess
from contextlib import nullcontext
from types import SimpleNamespace

import numpy as np
import pytest

from benchmarks.testbed import __main__ as testbed
from benchmarks.testbed import classes, closed_loop, cores, live_run, report, spells
from benchmarks.testbed.cases import Case, CaseJob
from benchmarks.testbed.network import lack
from benchmarks.testbed.rule import BusyRacks
from benchmarks.testbed.store import Measurements
from tf_gym.scenario.catalogues import models_of
from tf_gym.sim.timing import bucket_count


@pytest.fixture
def namespaces():
    if lacking := lack():
        pytest.skip(lacking)
    probe = ["unshare", "--net", "--mount", "tc", "qdisc", "add", "dev", "lo", "root", "tbf"]
    probe += ["rate", "1mbit", "burst", "9000", "limit", "9000"]
    if subprocess.run(probe, capture_output=True).returncode:
        pytest.skip("this machine allows no shaped link in a network namespace")


def test_an_all_reduce_is_never_quicker_than_its_shaped_links(namespaces, run, tmp_path):
    case = Case("tiny", (CaseJob((2, 1), "all-rack"),), other_traffic=0.2, gradient_bytes=2**18)
    sizes = {"CALIBRATION": case, "CONTROLS": (), "CASES": (case,), "_CALIBRATION_REPEATS": 1}
    run(testbed, tmp_path / "out.json", **sizes)
    (measured,) = Measurements.model_validate_json((tmp_path / "out.json").read_bytes()).cases
    assert measured.case == case
    assert len(measured.times_s[0]) >= 5
    # Each of two racks sends the gradient once, at 100 Mb/s.
    assert measured.time_s > 0.9 * 8 * 2**18 / 100e6


def test_a_regrouped_job_on_two_rails_keeps_plain_ddps_losses(namespaces, tmp_path, monkeypatch):
    text = spells.SHAPES["two-ranks"].read_text()
    smaller = {"pod = 3": "pod = 2", "rack = 2": "rack = 1", "12 = 1": "4 = 1", "0.45": "0.05"}
    for old, new in smaller.items():
        text = text.replace(old, new)
    (tmp_path / "tiny.toml").write_text(text)
    monkeypatch.setitem(spells.SHAPES, "tiny", tmp_path / "tiny.toml")
    monkeypatch.setattr(live_run, "_WIDTH", 16)
    monkeypatch.setattr(live_run, "WARM_UP_S", 0)
    with live_run.bed("tiny") as bed:
        measured = bed.run("all-rack", np.full((25, 2), 0.1))
        plain = bed.plain_losses(len(measured.losses))
    assert measured.iterations_per_s > 0
    assert measured.cores > 0
    # Near its fiftieth iteration, so narrow a network is unstable, and amplifies rounding.
    assert measured.losses[:40] == pytest.approx(plain[:40], rel=1e-5)


@pytest.mark.parametrize("shape", spells.SHAPES)
def test_a_likeness_has_the_real_models_size_and_buckets(shape):
    scenario, layer = spells.scenario_of(shape), live_run._WIDTH**2 + live_run._WIDTH
    assert models_of(scenario)["layers"].parameters == live_run._LAYERS * layer
    # DDP closes a bucket with the tensor that fills it, and a bias alone does not.
    assert live_run._WIDTH < live_run._BUCKET_CAP_MIB * 2**20 / 4 <= layer
    buckets = bucket_count(4 * live_run._LAYERS * layer, scenario.cluster.bucket_mib * 2**20)
    assert buckets == live_run._LAYERS


def standing_in(paces):
    """What replaces a command's testbed, so that each run has the next pace for its controller."""
    bed = SimpleNamespace(
        run=lambda controller, _: live_run.Measured(paces[controller].pop(0), [2.0, 1.01], 0.5),
        plain_losses=lambda _: [2.0, 1.0],
    )
    return {"bed": lambda _: nullcontext(bed), "lack": lambda: None, "signal": SIGNAL}


SIGNAL = SimpleNamespace(signal=lambda *_: None, SIGTERM=None, default_int_handler=None)


def test_the_closed_loop_sets_each_controller_against_static(run, docs):
    paces = {given: [2.0, 8.0] for given in closed_loop.CONTROLLERS.values()}
    options = "--repeats", 2, "--seconds", 3, "--json", "--write"
    stand_ins = standing_in(paces | {"static": [1.0, 1.0]})
    rows = json.loads(run(closed_loop, *options, _ANY_TRAFFIC=range(2), **stand_ins))["rows"]
    assert [row["controller"] for row in rows] == list(closed_loop.CONTROLLERS)
    assert [row["throughput_ratio"] for row in rows] == pytest.approx([1, 4, 4, 4, 4])
    assert all(row["predicted_throughput_ratio"] > 1 for row in rows[1:])
    assert rows[-1]["loss_gap"] == pytest.approx(0.01)
    assert "| `planner` | 5.00 |" in (docs / "live.md").read_text("utf-8")


def test_the_rule_beats_a_fixed_grouping_under_other_traffic():
    scenario = spells.scenario_of("one-rank")
    seed, rule = spells.typical_seed(scenario, 0, 45), f"{BusyRacks.__module__}:BusyRacks"
    ruled, fixed = (spells.predict(scenario, c, seed, 45)[0] for c in (rule, "all-rack"))
    assert ruled > fixed


def test_cores_gives_the_change_on_one_core(run, docs):
    run(cores, "--write", **standing_in({"all-rack": [2.0, 1.5, 1.0, 1.0]}))
    assert "| `one-rank` | 0.50 | 2.000 | 1.500 | -25.0% |" in (docs / "live.md").read_text("utf-8")


def test_the_stored_measurements_are_printed(run, monkeypatch):
    monkeypatch.setattr(report, "_plot", lambda *_: None)
    assert "| 4 racks, 1 bucket" in run(report)
    assert "| Three rings | 16:4:4 |" in run(classes)
