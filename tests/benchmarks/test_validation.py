"""Every part of benchmarks/validation: whole if it is quick, and else on a little of its data."""

import shutil
import sys

import pytest

from benchmarks import page
from benchmarks.validation import __main__ as validation
from benchmarks.validation import llm_steps, measurements, rings
from tests.benchmarks.published import block, wording
from tf_gym.evaluation import comparison

WHOLE = ("paper", "catalogues", "a100_limits", "hosts", "allreduce", "stage_limits")
WHOLE += ("testbed_classes",)
# The two references, SimGrid and the testbed, have tests of their own.
THINNED = sorted(set(validation.MEASURED) - set(WHOLE))


@pytest.fixture(autouse=True)
def docs(tmp_path, monkeypatch):
    monkeypatch.setattr(page, "DOCS", shutil.copytree(page.DOCS, tmp_path / "docs"))
    # Laying out and drawing a plot takes longer than most parts do.
    monkeypatch.setattr(page, "save", lambda figure, name: None)


def published(part, name):
    return block(page.DOCS / validation.PAGES.get(part, "validation.md"), name).strip()


@pytest.mark.parametrize("part", WHOLE)
def test_a_quick_part_gives_the_published_figures(part, data_dir):
    for name, found in validation.blocks(part).items():
        assert found == published(part, name)


def thin(monkeypatch, module, name, keep):
    whole = getattr(module, name)
    monkeypatch.setattr(module, name, lambda *args: keep(whole(*args)))


def largest_batches(sweeps):
    """Of the data sets that the plot shows, and of one that the catalogue never saw."""
    kept = ("imagenet", "squad", "librispeech", "cifar100")
    keys = {key[0]: key for key in sorted(sweeps) if key[0] in kept}
    return {key: sweeps[key] for key in keys.values()}


@pytest.mark.parametrize("part", THINNED)
def test_a_slow_part_gives_the_published_rows_and_columns(part, data_dir, monkeypatch):
    thin(monkeypatch, measurements, "zeus_sweeps", largest_batches)
    thin(monkeypatch, measurements, "pollux_steps", lambda t: t[t.local_bsz == t.local_bsz.min()])
    thin(monkeypatch, llm_steps, "all_runs", lambda sets: {k: ends(v) for k, v in sets.items()})
    for name, found in validation.blocks(part).items():
        assert wording(found) == wording(published(part, name))


def ends(runs):
    """A few runs of the smallest model and of the largest."""
    runs = sorted(runs, key=lambda run: run.llm.parameters)
    return runs[:3] + runs[-3:]


@pytest.mark.filterwarnings("ignore:.*histories")
def test_the_command_fills_in_a_row_for_each_form_of_the_ring(monkeypatch):
    def compare(controllers, scenario, **options):
        return comparison.compare(
            controllers, scenario=scenario | {"control": {"episode_steps": 8}}, **options
        )

    before = published("rings", "rings")
    monkeypatch.setattr(rings, "EPISODES", 2)
    monkeypatch.setattr("tf_gym.compare", compare)
    monkeypatch.setattr(sys, "argv", ["validation", "--only", "rings"])
    validation.main()
    assert published("rings", "rings") != before
    assert wording(published("rings", "rings")) == wording(before)
