import numpy as np
import pytest

from tf_gym.importers.trace import read_trace
from tf_gym.scenario.models import MODELS
from tf_gym.scenario.scenario import Scenario
from tf_gym.scenario.workload import Workload
from tf_gym.workload.fitting import fit_load, offered_load, trace_jobs
from tf_gym.workload.jobs import new_jobs


def steady(count):
    """Keeps 100 GPUs busy."""
    times = np.arange(count, dtype=float)
    return new_jobs(Workload(), np.random.default_rng(0), times, np.full(count, 10), 10 + 0 * times)


def test_a_trace_keeps_what_it_states_and_draws_the_rest(tmp_path):
    path = tmp_path / "jobs.csv"
    path.write_text(
        "job_id,submit_s,gpus,duration_s,model,tenant,mean_power_w\n"
        "a,0,8,100,ResNet-50,zoe,180\nb,1,8,900,mystery,,\nc,2,8,100,,al,\n"
    )
    workload = Workload(
        models_by_size={1: {"gpt2": 1}}, gpu_power_quantiles_w=(90,), max_duration_s=500
    )
    with pytest.warns(UserWarning, match="not in the catalogue: .mystery.\\. "):
        jobs = trace_jobs(read_trace(path), Scenario(workload=workload))
    assert [list(MODELS)[model] for model in jobs["model"]] == ["resnet50", "gpt2", "gpt2"]
    assert jobs["demand_w"].tolist() == [180, 90, 90]
    assert jobs["tenant"].tolist() == [1, -1, 0]
    assert jobs["duration_s"].tolist() == [100, 500, 100]


@pytest.mark.parametrize(("count", "gpus"), [(2000, 100), (2000, 1000), (150, 10)])
def test_a_trace_that_fits_or_is_short_is_left_alone(count, gpus):
    jobs = steady(count)
    assert fit_load(jobs, Workload(), gpus, count) is jobs


@pytest.mark.parametrize(("gpus", "asked", "load"), [(40, None, 0.85), (1000, 0.75, 0.75)])
def test_a_trace_is_thinned_or_repeated_to_a_load(gpus, asked, load):
    fitted = fit_load(steady(2000), Workload(trace_load=asked), gpus, 2000)
    assert offered_load(fitted, gpus) == pytest.approx(load, rel=0.01)
    assert (np.diff(fitted["submit_s"]) >= 0).all()
    assert len(set(fitted["job_id"])) == len(fitted)
    again = fit_load(steady(2000), Workload(trace_load=asked), gpus, 2000)
    assert (again["job_id"] == fitted["job_id"]).all()


def test_too_many_copies_are_refused():
    with pytest.raises(ValueError, match="over the limit"):
        fit_load(steady(5000), Workload(trace_load=2), 65_536, 5000)
