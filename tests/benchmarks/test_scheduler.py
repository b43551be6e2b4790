"""The benchmarks of docs/scheduler-results.md, at a tiny size."""

import runpy
import shutil
import sys
from types import SimpleNamespace

import pytest

from benchmarks.scheduler import __main__ as scheduler
from benchmarks.scheduler import tables, tune
from tests.benchmarks.printed import block, figures, row

pytestmark = pytest.mark.filterwarnings("ignore:The episodes come from only")


@pytest.fixture
def part(run, docs, tmp_path):
    def run_part(name):
        out = run(scheduler, "--only", name, "--runs", tmp_path, "--share=0.002", "--days=0.05")
        assert not block(docs / "scheduler-results.md", name).strip(), "A trial is not published."
        return out

    return run_part


@pytest.mark.parametrize(
    ("name", "label", "rows"),
    [
        ("presets", "`rule` |", 3),
        ("levers", "| And ", 4),
        ("larger", "`ppo` |", 1),
        ("search", "`search` |", 1),
        ("engines", "`exact` |", 1),
        ("philly", "`compacting` |", 1),
    ],
)
def test_a_table_of_scores(part, request, name, label, rows):
    if name == "philly":
        request.getfixturevalue("data_dir")
    found = figures(part(name), label)
    assert len(found) == rows
    assert all(0.2 < numbers[0] < 5 for numbers in found)


def test_speed(part):
    assert part("speed").count("µs (") == 3 * 3 + 2


def test_learning_trains_only_the_recipes_that_it_lacks(part, tmp_path, monkeypatch):
    def in_this_process(command, check):
        monkeypatch.setattr(sys, "argv", list(map(str, command[1:])))
        runpy.run_path(sys.argv[0], run_name="__main__")
        for name in "accrued-0", "accrued-1":
            shutil.copytree(tmp_path / "schedule", tmp_path / name)
            (tmp_path / name / "cpu-minutes.txt").write_text("99")

    monkeypatch.setattr(tables, "subprocess", SimpleNamespace(run=in_this_process))
    out = part("learning")
    assert all(0.2 < row(out, label)[2] < 5 for label in ("one environment", "`make schedule`"))
    assert row(out, "γ = 0.999 |")[1] == 99


def test_tune(run):
    out = run(tune, "--generations=2", "--pairs=2", "--episodes=1", "--days=0.25")
    assert len(row(out, "Constants(")) == len(tune.START)
    assert row(out, "Constants(") != list(tune.START)
