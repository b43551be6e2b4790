"""Stable-Baselines3's PPO with a graph network of your own, over stacked frames.

python agents/train_graph_ppo.py   # a minute or two

The encoder passes messages between nodes, jobs and links. `ClusterPolicy` turns its output for each
node into an action, so the encoder is all that you need to change.
"""

import argparse
import time
from pathlib import Path

import torch
from stable_baselines3 import PPO
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.vec_env import StackedObservations, VecFrameStack
from torch import nn

import tf_gym
from tf_gym.sb3 import ClusterPolicy, PairedEpisodes

KEYWORDS = {"observations": "graph", "actions": "discrete", "reward": "additive", "hold": 4}
FRAMES = 2
# Each kind of edge leads from a job to this kind of vertex.
EDGES = {"slot": "node", "use": "link"}


class Embedding(nn.Module):
    """A linear layer on standardised features."""

    def __init__(self, sample, frames, width):
        super().__init__()
        self.register_buffer("centre", sample.mean(0).repeat(frames))
        self.register_buffer("spread", sample.std(0).clamp(min=0.1).repeat(frames))
        self.linear = nn.Linear(len(self.centre), width)

    def forward(self, values):
        # VecFrameStack joins frames along the last axis, with the newest at the end.
        values = values[..., -len(self.centre) :]
        return self.linear(((values - self.centre) / self.spread).clamp(-5, 5))


def mean_by(index, values, count):
    """The mean of the values that share each index."""
    sums = values.new_zeros(count, values.shape[1]).index_add(0, index, values)
    return sums / index.bincount(minlength=count).clamp(min=1)[:, None]


class GraphEncoder(BaseFeaturesExtractor):
    """Maps a batch of graphs to (batch, nodes, width). `sample` is one, to standardise by."""

    def __init__(self, space, sample, width=32):
        super().__init__(space, width)
        # Nodes and links keep their rows, so they read every frame. Jobs' rows shift as jobs end.
        frames = {"node": FRAMES, "link": FRAMES, "job": 1, "slot": 1, "use": 1}
        real = {kind: torch.tensor(sample[kind][sample[f"{kind}_mask"]]) for kind in frames}
        self.embed = nn.ModuleDict({k: Embedding(real[k], frames[k], width) for k in frames})

        self.link_update, self.job_update = nn.Linear(width, width), nn.Linear(3 * width, width)
        self.node_update = nn.Linear(5 * width, width)

    def forward(self, obs):
        # The batch becomes one graph of separate parts, without its padding.
        x, ends = {}, {}
        real = obs["job_mask"][:, -obs["job"].shape[1] :].bool()
        x["job"], job_rows = obs["job"][real], real.flatten().cumsum(0).view_as(real) - 1
        for edge, vertex in EDGES.items():
            size = obs[edge].shape[1]
            env, row = obs[f"{edge}_mask"][:, -size:].nonzero().T
            job, other = obs[f"{edge}_index"][env, :, row - size].long().T
            ends[edge] = job_rows[env, job], env * obs[vertex].shape[1] + other
            x[edge], x[vertex] = obs[edge][env, row], obs[vertex].flatten(0, 1)
        is_lead, is_guest = x["slot"][:, -2:].T
        node, link, job, slot, use = (self.embed[kind](x[kind]) for kind in self.embed)
        (slot_job, slot_node), (use_job, use_link) = ends["slot"], ends["use"]

        # Links hear from the jobs that use them.
        sent = (use + job.index_select(0, use_job)).relu()
        link = link + self.link_update(mean_by(use_link, sent, len(link)))

        # Jobs hear from their links and their nodes.
        on_links = mean_by(use_job, (use + link.index_select(0, use_link)).relu(), len(job))
        on_nodes = mean_by(slot_job, (slot + node.index_select(0, slot_node)).relu(), len(job))
        job = self.job_update(torch.cat([job.relu(), on_links, on_nodes], 1))

        # Nodes hear from their lead job and their guest, and from the uplinks above them.
        told = (slot + job.index_select(0, slot_job)).relu()
        heard = [
            torch.zeros_like(node).index_add(0, slot_node, told * role[:, None])
            for role in (is_lead, is_guest)
        ]
        batch, nodes = obs["node"].shape[:2]
        rack, pod = obs["node_place"][..., -3:-1].long().unbind(-1)
        first_rack = torch.arange(batch)[:, None] * obs["link"].shape[1] + nodes
        uplinks = first_rack + rack, first_rack + rack[:, -1:] + 1 + pod
        heard += [link.index_select(0, above.flatten()).relu() for above in uplinks]
        return self.node_update(torch.cat([node.relu(), *heard], 1)).relu().view(batch, nodes, -1)


class Stacking:
    """The model as a row of `compare`. It stacks frames as in training, in `predict`'s state."""

    takes_batches = True

    def __init__(self, model, env):
        self.model, self.space = model, env.observation_space

    def predict(self, obs, state=None, episode_start=None, deterministic=True):
        if state is None:
            state = StackedObservations(len(episode_start), FRAMES, self.space)
        stacked, _ = state.update(obs, [], [])
        return self.model.predict(stacked, deterministic=deterministic)[0], state


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--scenario", default="default")
    parser.add_argument("--steps", type=int, default=300_000, help="simulated steps")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--out", type=Path, help="a new .zip to save the model in")
    parser.add_argument("--split", default="val", help="choose on val, and report on test")
    parser.add_argument("--episodes", type=int, default=64, help="for the final comparison")
    args = parser.parse_args()
    if args.out and args.out.exists():
        parser.error(f"{args.out} already exists. Choose another --out.")
    torch.set_num_threads(1)

    # The environment. Short episodes show more mixes of jobs in the same number of steps.
    venv = tf_gym.make_sb3_vec_env(
        64,
        args.seed,
        scenario=tf_gym.load_scenario(args.scenario, {"control": {"episode_steps": 96}}),
        placement=["tiresias", "tiresias", "tiresias", "hived"],
        **KEYWORDS,
    )
    venv = PairedEpisodes(venv, copies=4)
    encoder = {"sample": venv.reset()}

    # The algorithm. Little of an action's effect outlasts its hold, so nothing later counts.
    model = PPO(
        ClusterPolicy,
        VecFrameStack(venv, FRAMES),
        gamma=0,
        n_steps=2,
        batch_size=64,
        n_epochs=1,
        learning_rate=lambda left: 3e-3 * min(1, 2 * left),
        ent_coef=0.02,
        policy_kwargs={
            "features_extractor_class": GraphEncoder,
            "features_extractor_kwargs": encoder,
            "net_arch": {"pi": [32], "vf": []},
        },
        seed=args.seed,
        device="cpu",
    )
    start_s = time.process_time()
    model.learn(args.steps // KEYWORDS["hold"], progress_bar=True)
    print(f"Trained in {(time.process_time() - start_s) / 60:.1f} CPU minutes.")
    if args.out:
        model.save(args.out)

    table = tf_gym.compare(
        {"new": lambda env: Stacking(model, env)},
        keywords={"new": KEYWORDS},
        baseline="all-rack",
        scenario=args.scenario,
        split=args.split,
        episodes=args.episodes,
    )
    print("EDP against all-rack:")
    print(table[["placement", "controller", "edp_ratio", "edp_ci95"]].to_string(index=False))


if __name__ == "__main__":
    main()
