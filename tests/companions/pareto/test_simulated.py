import pytest

from tests.sim.helpers import CALM
from tf_gym.companions.pareto.simulated import Training, find_job, run_job, simulated_problem
from tf_gym.scenario.gpus import GPUS
from tf_gym.scenario.loading import load_scenario
from tf_gym.scenario.models import MODELS

QUIET = {"disturbances": CALM}
JOB = Training("job", "gpt2", batches=8000)


def test_a_job_without_communication_scales_perfectly():
    free = {"workload": {"communication_scale": 1e-3}, "power": {"switch_w": 0}}
    scenario = load_scenario(QUIET | free)
    one, four = (run_job(scenario, JOB, nodes, 400) for nodes in (1, 4))
    assert one.runtime_s == pytest.approx(1000 * MODELS["gpt2"].compute_s, rel=0.01)
    assert four.runtime_s == pytest.approx(one.runtime_s / 4, rel=0.01)
    gpu = GPUS["a100"]
    demand_w = gpu.curves["language"].demand_w
    assert four.power_w == pytest.approx(32 * (demand_w + gpu.host_w), rel=0.01)


def test_a_limit_trades_runtime_for_power_and_shows_in_telemetry():
    full, capped = (run_job(load_scenario(QUIET), JOB, 2, limit_w) for limit_w in (400, 200))
    assert capped.runtime_s > full.runtime_s
    assert capped.power_w < full.power_w
    assert (capped.telemetry[:, 1] <= 1 + 1e-9).all()


def test_a_trace_s_job_takes_its_recorded_time_at_its_own_size(tmp_path):
    path = tmp_path / "trace.csv"
    path.write_text(
        "job_id,submit_s,gpus,duration_s,model\n"
        "small,0,8,100,resnet50\nlarge,5,16,7200,bert-large\nhuge,9,4096,9000,gpt2\n"
    )
    scenario = load_scenario(QUIET, trace=path)
    job = find_job(scenario, None)
    assert job.name == "large (bert-large)"
    assert run_job(scenario, job, 2, 400).runtime_s == pytest.approx(7200, rel=0.01)
    assert find_job(scenario, "small").model == "resnet50"


def test_the_other_jobs_leave_out_the_job_s_own_model():
    problem = simulated_problem(load_scenario(QUIET), Training("gpt2", "gpt2"), 0, [2], [300])
    others = [sweep.runs[0].runtime_s for sweep in problem.other_jobs()]
    assert len(others) == len(MODELS) - 2
    assert problem.measure(0).runtime_s not in others
