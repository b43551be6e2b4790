import gymnasium as gym
import pytest

from tests.sim.helpers import FREE_LIMIT, paper_scenario
from tf_gym import load_scenario


@pytest.fixture(params=["exact", "averaged"])
def engine(request):
    return request.param


@pytest.fixture(scope="session")
def restless():
    """`small` for 40 steps, in which jobs often start, stop and, under `compacting`, move."""
    overrides = {
        "control": {"episode_steps": 40},
        "workload": {"median_duration_s": 20, "duration_sigma": 1},
        "scheduling": {"move_stall_s": 0.5},
    }
    return load_scenario("small", overrides)


@pytest.fixture
def two_gpus(tmp_path):
    """Makes two nodes with a job on the one GPU of each, and nothing else that draws power.

    Under a limit of L watts a GPU draws L, and works at L / 400 of its speed.
    """
    trace, schedule = tmp_path / "jobs.csv", tmp_path / "caps.csv"
    trace.write_text("submit_s,gpus,duration_s,model\n" + "0,1,1000000,gpt2\n" * 10)

    def make(caps=None, engine="exact", notice_s=30, hold=1, **control):
        power = {"host_w_per_gpu": 0, "switch_w": 0}
        power["curves"] = {"a100": {"all": FREE_LIMIT | {"slope": 1}}}
        if caps:
            schedule.write_text("time_s,cap_w\n" + "".join(f"{t},{w}\n" for t, w in caps.items()))
            power["site_cap"] = {"schedule": str(schedule), "notice_s": notice_s}
        control = {"limit_delay_s": 0, "limit_slew_per_s": 1} | control
        scenario = paper_scenario([[2]], power=power, control=control)
        options = {"scenario": scenario, "trace": trace, "engine": engine, "hold": hold}
        # The test split is the last two of the ten jobs.
        return gym.make("ThunderfieldSite-v0", split="test", **options).unwrapped

    return make
