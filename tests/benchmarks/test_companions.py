"""The benchmarks of docs/companions.md and docs/pareto.md, at a tiny size."""

from itertools import islice

import pytest

from benchmarks import pareto
from benchmarks.companions import powerflow, predictor, saddle, sharing, supercloud
from tests.benchmarks.printed import block, figures, row
from tf_gym.companions import gpu_use


def test_powerflow(run, docs):
    out = run(powerflow, SEEDS=1, JOBS=20, BUDGETS=(0.4,), LIMITS=(1.0,))
    budget, _, gpu_kwh, cluster_kwh, peak = row(out, "powerflow, by budget")
    assert 0 < gpu_kwh < cluster_kwh
    assert peak <= budget < row(out, "tiresias, by fixed limit")[-1]
    assert (docs / "images/powerflow.png").is_file()


def test_predictor(run, data_dir, tmp_path, monkeypatch):
    for name in "TENSORS", "ABOUT":
        monkeypatch.setattr(gpu_use, name, tmp_path / name)
    out = run(predictor, "--write", ITERATIONS=8, PENALTIES=(1e-2,))
    *left_out, measured = row(out, "both jobs unseen")
    assert 0 < measured < min(left_out) <= max(left_out) < 0.5
    assert gpu_use.load_sharing.__wrapped__().predicted_use.shape == (3, len(predictor.JOBS))


def test_saddle(run, docs):
    out = run(saddle, EPISODES=2)
    even_over_ideal, worst, _, speed_up = row(out, "bert-base")
    assert worst < 1.05 < speed_up <= even_over_ideal
    edps = [numbers[2] for numbers in figures(out, "static")]
    assert edps[0] == edps[2] == 1 > edps[1]
    assert (docs / "images/saddle.png").is_file()


def test_sharing(run):
    out = run(sharing, SEEDS=2, SHARING_JOBS=40, FAIRNESS_JOBS=20)
    alone, shared = figures(out, "slot")[0], figures(out, "reactive")[0]
    assert 0 < alone[0] < shared[0] <= 100
    assert len(figures(out, "predictive")) == 3
    assert 50 < row(out, "drf")[0] <= 100


def test_supercloud(run):
    out = run(supercloud, DRAWN=5000, RUN=12)
    study, ours = row(out, "single-GPU jobs, %")
    assert ours == pytest.approx(study, abs=2)
    assert row(out, "run: time over drawn, median") == pytest.approx([1, 1], abs=0.1)


@pytest.mark.filterwarnings("ignore:Rows of .* differ in optimizer")
def test_pareto(run, docs, data_dir, monkeypatch):
    monkeypatch.setattr("tf_gym.companions.pareto.embedding.TRAINING_STEPS", 5)
    monkeypatch.setattr(pareto, "MODELS", pareto.MODELS[:1])
    one_of_each_suite = list(islice(pareto.problems(), 5, None))
    out = run(pareto, SEEDS=2, BUDGET=4, PATIENCE=4, problems=lambda: one_of_each_suite)
    assert "searches gave up" in out
    for method in pareto.Method:
        assert 0 < row(block(docs / "pareto.md", "methods"), f"| {method.value} |")[0] <= 1
    assert (docs / "images/pareto.png").is_file()
