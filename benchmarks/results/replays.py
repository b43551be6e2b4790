"""The whole Philly trace, replayed to the end."""

from benchmarks.page import table
from benchmarks.results.playing import Session, philly_trace
from tf_gym import load_scenario
from tf_gym.replays import answers
from tf_gym.replays.jobs import Selection
from tf_gym.replays.plans import Plan


def replay(session: Session) -> str:
    """All 82,247 jobs under Tiresias, with no control, a flat cap and tuned power limits."""
    scenario = load_scenario(
        {"control": {"levers": "power", "engine": "averaged"}}, trace=philly_trace()
    )
    plan = Plan(["tiresias"], ["static", "tuned"], guesses=False, caps=[300])
    rows = [
        (
            *(f"`{row['controller']}`", f"{row['jobs']:,}", f"{row['mean_jct_s'] / 3600:,.1f}"),
            *(f"{row['makespan_s'] / 86400:.1f}", f"{row['job_energy_j'] / 3.6e9:.1f}"),
            *(f"{row['edp_ratio']:.3f}", f"{row['slowdown_p95']:.3f}"),
        )
        for row in answers.replay(scenario, plan, Selection(), session.workers).rows()
    ]
    header = ("Controller", "Jobs", "Mean completion, h", "Makespan, days", "Jobs' MWh", "EDP")
    return table((*header, "Slowdown, 95th percentile"), rows)
