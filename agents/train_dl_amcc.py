"""DL-AMCC from top to bottom: the paper's network imitates a search, on the states that it reaches.

python agents/train_dl_amcc.py --steps 48000       # a few minutes

`tf-gym train dl-amcc` is this algorithm with checkpoints, workers and a mix of scenarios.
"""

import argparse
from pathlib import Path

import numpy as np
import torch
from torch import nn

import tf_gym
from tf_gym.controllers.weights import save_weights
from tf_gym.training.dl_amcc_model import Standardise, loss_terms, weights_of
from tf_gym.training.labels import Labels, Lesson, label
from tf_gym.training.settings import DlAmccSettings

ID = "Thunderfield-v0"
EPISODES_A_LESSON, ROUNDS_KEPT = 64, 4


def parse_args():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--scenario", default="default")
    parser.add_argument("--steps", type=int, default=420_000, help="simulated steps")
    parser.add_argument("--rounds", type=int, default=12, help="of labelling and fitting")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--out", type=Path, help="the run folder; runs/dl-amcc-SEED by default")
    parser.add_argument("--episodes", type=int, default=64, help="for the final comparison")
    args = parser.parse_args()
    args.out = args.out or Path(f"runs/dl-amcc-{args.seed}")
    if args.out.exists():
        parser.error(f"{args.out} already exists. Choose another --out.")
    return args


def main():
    args, settings = parse_args(), DlAmccSettings()  # dl_amcc.toml explains the settings.
    random = np.random.default_rng(args.seed)
    torch.manual_seed(args.seed)
    torch.set_num_threads(1)

    # The environment. Short episodes show more mixes of jobs in the same number of steps.
    short = {"control": {"episode_steps": settings.episode_steps}}
    scenario = tf_gym.load_scenario(args.scenario, short)
    count = max(1, args.steps // args.rounds // settings.episode_steps)

    # The network, which every node shares: three grouping logits, a power and a burst logit.
    inputs = settings.inputs.size
    network = nn.Sequential(
        Standardise(inputs),
        *(nn.Linear(inputs, 128), nn.ReLU(), nn.BatchNorm1d(128)),
        *(nn.Linear(128, 128), nn.ReLU(), nn.Dropout(settings.dropout)),
        *(nn.Linear(128, 64), nn.ReLU()),
        nn.Linear(64, 5),
    )
    optimiser, learner, kept = torch.optim.Adam(network.parameters()), None, []

    for done in range(args.rounds):
        # The learner plays, or at first the search itself, and the search labels what it meets.
        episodes, parts = random.integers(2**61, size=count).tolist(), []
        for start in range(0, count, EPISODES_A_LESSON):
            placement = "hived" if (done + len(parts)) % 3 == 2 else "tiresias"
            chosen = episodes[start : start + EPISODES_A_LESSON]
            parts.append(label(Lesson(scenario, placement, chosen, settings, learner, ID)))
        kept = [*kept, Labels.joined(parts)][-ROUNDS_KEPT:]
        labels = Labels.joined(kept)
        if learner is None:
            network[0].measure(labels.inputs)

        # The paper's four terms: burst, cluster, power and the expected EDP.
        columns = {name: torch.from_numpy(values) for name, values in labels._asdict().items()}
        optimiser.param_groups[0]["lr"] = settings.learning_rate * (1 - done / args.rounds)
        for _ in range(settings.epochs):
            order = torch.randperm(len(labels.inputs))
            for rows in order.tensor_split(1 + len(order) // settings.batch_size):
                batch = {name: values[rows].float() for name, values in columns.items()}
                terms = loss_terms(network(batch["inputs"]), batch)
                loss = sum(getattr(settings.loss, name) * term for name, term in terms.items())
                optimiser.zero_grad()
                loss.backward()
                optimiser.step()
        learner = weights_of(network, settings, ID, (done + 1) * count * settings.episode_steps)
        print(f"Round {done + 1}:", *(f"{name} {term.item():.3f}" for name, term in terms.items()))

    # Choose between runs on val, and keep test for the final figures.
    save_weights(
        args.out, learner._replace(card=learner.card.model_copy(update={"seed": args.seed}))
    )
    rows = {"tuned": "tuned", "shipped": "dl-amcc", "new": args.out}
    table = tf_gym.compare(rows, scenario=args.scenario, episodes=args.episodes, split="val")
    columns = ["placement", "controller", "edp_ratio", "throughput_ratio", "worst_job_slowdown"]
    print(table[columns].to_string(index=False, float_format="%.3f"))


if __name__ == "__main__":
    main()
