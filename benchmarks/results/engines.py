"""The averaged engine against the exact one."""

import numpy as np

from benchmarks import page
from benchmarks.results.playing import Session, edp
from tf_gym.envs.single import ThunderfieldEnv
from tf_gym.scenario.loading import load_scenario
from tf_gym.scenario.scenario import Scenario

_ENGINES = ("exact", "averaged")
# For each size in GPUs, how many episodes to play.
_EPISODES = {256: 128, 2_560: 8, 16_384: 2}
_STEPS = 128
_LISTED = ("all-rack", "tuned", "zeus", "pid", "dl-amcc", "oracle")


def job_errors(session: Session) -> str:
    """Errors in the work that multi-node jobs do under `all-rack` and in their twin."""
    rows = []
    for placement in ("tiresias", "hived"):
        for gpus, episodes in _EPISODES.items():
            scenario = session.scenario({"cluster": {"pods": gpus // 128}})
            exact, averaged = (
                _work_gpu_s(scenario, placement, engine, session.count(episodes))
                for engine in _ENGINES
            )
            errors = page.spread(averaged / exact - 1).split(", ")
            total = f"{averaged.sum() / exact.sum() - 1:+z.1%}"
            rows.append((placement, f"{gpus:,}", *errors, total))
    header = ("Placement", "GPUs", "Median error for a job", "90th percentile")
    return page.table((*header, "Error in the total"), rows)


def _work_gpu_s(scenario: Scenario, placement: str, engine: str, episodes: int) -> np.ndarray:
    env, work = ThunderfieldEnv(scenario, placement, split="test", engine=engine), []
    for episode in range(episodes):
        env.reset(options={"episode": episode})
        first = {job.job_id for job in env.jobs() if len(job.nodes) > 1}
        for _ in range(min(_STEPS, scenario.control.episode_steps)):
            env.step(env.build_action([0, 1, 0]))
            first &= {job.job_id for job in env.jobs()}
        work += [(j.work_gpu_s, j.baseline_work_gpu_s) for j in env.jobs() if j.job_id in first]
    return np.ravel(work)


def scores(session: Session) -> str:
    """Each controller's EDP on the averaged engine less that on the exact one, in points."""
    rows = []
    for preset in ("default", "contended", "llm"):
        exact, averaged = (
            session.play(
                load_scenario(preset, {"control": {"engine": e}}), _LISTED, 64, ("tiresias",)
            )
            for e in _ENGINES
        )
        gaps = (edp(averaged, "tiresias", name) - edp(exact, "tiresias", name) for name in _LISTED)
        rows.append((f"`{preset}`", *(f"{100 * gap:+z.1f}" for gap in gaps)))
    return page.table(("Scenario", *(f"`{name}`" for name in _LISTED)), rows)
