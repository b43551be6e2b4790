"""DL-AMCC's burst head against "same as the last step"."""

import numpy as np
from scipy.stats import mannwhitneyu

from benchmarks.page import table
from benchmarks.results.playing import Session
from tf_gym import load_controller
from tf_gym.envs.simulation import episodes_of
from tf_gym.envs.single import ThunderfieldEnv
from tf_gym.training.labels import BURST_SHARE, LeadJobs


def bursts(session: Session) -> str:
    """AUROC over occupied nodes and steps of 256 test episodes under Tiresias."""
    env = ThunderfieldEnv(session.scenario("default"), split="test")
    controller = load_controller("dl-amcc", env)
    samples = []
    for episode in range(session.count(256)):
        obs, _ = env.reset(options={"episode": episode})
        last = np.full(env.num_nodes, np.nan)
        for step in range(env.scenario.control.episode_steps):
            judged = step % 8 == 7
            chance = controller.burst_probability(obs) if judged else None
            leads = LeadJobs(episodes_of(env).world(0)) if step % 8 >= 6 else None
            obs = env.step(controller.predict(obs)[0])[0]
            share = leads.burst_shares() if leads else last
            if judged:
                samples.append(np.column_stack([chance, last, share]))
            last = share
    known = np.concatenate(samples)
    chance, last, share = known[~np.isnan(known).any(axis=1)].T
    calm = last <= BURST_SHARE
    predictors = {
        "Burst head": chance,
        "Same as the last step": ~calm,
        "The last step's share": last,
    }
    rows = [
        (
            name,
            *(
                f"{_auroc(score[rows], share[rows] > BURST_SHARE):.3f}"
                for rows in (slice(None), calm)
            ),
        )
        for name, score in predictors.items()
    ]
    return table(("Predictor", "AUROC, all steps", "AUROC, steps after no burst"), rows)


def _auroc(scores: np.ndarray, truth: np.ndarray) -> float:
    wins = mannwhitneyu(scores[truth].astype(float), scores[~truth].astype(float)).statistic
    return wins / (truth.sum() * (~truth).sum())
