"""The models that a trace's unnamed jobs get."""

from tf_gym.importers.trace import read_trace
from tf_gym.scenario.catalogues import models_of
from tf_gym.scenario.llms import LLMS
from tf_gym.scenario.loading import load_scenario
from tf_gym.workload.fitting import trace_jobs


def drawn(tmp_path, size, gpu, service=0, **sections):
    path = tmp_path / "jobs.csv"
    rows = "".join(f"{t},{size},100,{service}\n" for t in range(200))
    path.write_text("submit_s,gpus,duration_s,service\n" + rows)
    scenario = load_scenario({"cluster": {"gpu": gpu}, **sections})
    names = list(models_of(scenario))
    return [names[model] for model in trace_jobs(read_trace(path), scenario)["model"]]


def test_large_jobs_on_recent_gpus_train_language_models(tmp_path):
    own = {"mine": {"like": "h100"}}
    for gpu in "h100", "b200", "mine":
        assert sum(name in LLMS for name in drawn(tmp_path, 64, gpu, gpus=own)) > 180
    assert not set(drawn(tmp_path, 1, "h100")) & set(LLMS)
    assert set(drawn(tmp_path, 257, "h100")) == {"gpt-2.7b"}


def test_older_gpus_and_a_scenarios_own_mix_are_left_alone(tmp_path):
    assert not set(drawn(tmp_path, 64, "a100")) & set(LLMS)
    workload = {"models_by_size": {1: {"vgg16": 1}}}
    assert set(drawn(tmp_path, 64, "h100", workload=workload)) == {"vgg16"}


def test_a_service_serves(tmp_path):
    assert set(drawn(tmp_path, 8, "h100", service=1)) == {"serving"}
