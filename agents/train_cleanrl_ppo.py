"""PPO in one file, in CleanRL's style: only Gymnasium and PyTorch, with no Stable-Baselines3.

python agents/train_cleanrl_ppo.py   # about a minute

Two changes make PPO learn here, and both carry over to any library:

- Shared weights. One small network reads each node's row, and chooses for that node.
- Paired episodes. Several environments play the same episode, and an action's advantage is how far
  its reward beats theirs. That removes the luck of the jobs, and so takes the place of a critic.
"""

import argparse
import time
from pathlib import Path

import gymnasium as gym
import numpy as np
import torch
from safetensors.torch import save_file
from torch import nn
from tqdm import trange

import tf_gym

KEYWORDS = {"observations": "rows", "actions": "discrete", "reward": "additive", "hold": 4}
# A discrete action is every node's grouping, and then every node's power level.
GROUPINGS, LEVELS = 3, 4


def parse_args():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--scenario", default="default")
    parser.add_argument("--steps", type=int, default=300_000, help="simulated steps")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--groups", type=int, default=32, help="different episodes at once")
    parser.add_argument("--copies", type=int, default=4, help="environments on each episode")
    parser.add_argument("--rollout", type=int, default=2, help="actions between updates")
    parser.add_argument("--minibatches", type=int, default=2)
    parser.add_argument("--learning-rate", type=float, default=2e-3)
    parser.add_argument("--clip-coef", type=float, default=0.2)
    parser.add_argument("--ent-coef", type=float, default=0.01)
    parser.add_argument("--out", type=Path, help="a new .safetensors file to save the weights in")
    parser.add_argument("--split", default="val", help="choose on val, and report on test")
    parser.add_argument("--episodes", type=int, default=64, help="for the final comparison")
    args = parser.parse_args()
    if args.out and (args.out.exists() or not args.out.parent.is_dir()):
        parser.error(f"{args.out} exists already, or its folder does not. Choose another --out.")
    return args


class Agent(nn.Module):
    """One network for all the nodes. With `predict`, it is also a row of `tf_gym.compare`."""

    takes_batches = True

    def __init__(self, columns):
        super().__init__()
        # A row's last three columns say where its node is, which a shared network should not know.
        layers = nn.Linear(columns - 3, 64), nn.ReLU(), nn.Linear(64, 64), nn.ReLU()
        self.network = nn.Sequential(*layers, nn.Linear(64, GROUPINGS + LEVELS))
        with torch.no_grad():
            self.network[-1].weight *= 0.05
            # Groupings start even. Full power is seldom far from the best, so it starts likeliest.
            self.network[-1].bias[:] = torch.tensor([0, 0, 0, 1.5, 0, -1, -2])

    def forward(self, rows):
        """The log-probabilities of the action's entries, (envs, choices, 2 * nodes)."""
        groupings, levels = self.network(rows[..., :-3]).mT.split([GROUPINGS, LEVELS], 1)
        groupings = nn.functional.pad(groupings, (0, 0, 0, LEVELS - GROUPINGS), value=-1e9)
        return torch.cat([groupings, levels], 2).log_softmax(1)

    @torch.no_grad()
    def predict(self, obs, state=None, episode_start=None, deterministic=True):
        return self(torch.as_tensor(obs)).argmax(1).numpy(), state


def counted_entries(envs):
    """Which entries count, (envs, 2 * nodes). Most nodes only follow another node of their job."""
    masks = envs.unwrapped.action_masks()
    split = GROUPINGS * envs.unwrapped.num_nodes
    # An entry that is ignored offers only its first choice.
    return torch.as_tensor(np.hstack([masks[:, 1:split:GROUPINGS], masks[:, split + 1 :: LEVELS]]))


def main():
    args = parse_args()
    torch.manual_seed(args.seed)
    torch.set_num_threads(1)

    # Environments with one seed meet the same jobs and disturbances, in every episode, whatever
    # they do. Placements are dealt out in turn, and a group's copies must get the same one.
    placements = ["hived" if group % 4 == 3 else "tiresias" for group in range(args.groups)]
    envs = gym.make_vec(
        "Thunderfield-v0",
        args.groups * args.copies,
        scenario=tf_gym.load_scenario(args.scenario, {"control": {"episode_steps": 96}}),
        placement=placements,
        autoreset_mode=gym.vector.AutoresetMode.SAME_STEP,
        **KEYWORDS,
    )
    seeds = np.random.SeedSequence(args.seed).generate_state(args.groups).tolist()
    obs, _ = envs.reset(seed=seeds * args.copies)

    agent = Agent(envs.single_observation_space.shape[1])
    optimizer = torch.optim.Adam(agent.parameters(), eps=1e-5)
    variances = np.zeros(args.groups)
    updates = max(1, args.steps // (envs.num_envs * args.rollout * KEYWORDS["hold"]))
    start_s = time.process_time()
    for update in trange(updates, desc="Training", mininterval=2):
        optimizer.param_groups[0]["lr"] = args.learning_rate * min(1, 2 * (1 - update / updates))

        # The rollout. An action's effect hardly outlasts its hold, so only its own reward counts.
        rollout = []
        for _ in range(args.rollout):
            rows, counted = torch.as_tensor(obs), counted_entries(envs)
            with torch.no_grad():
                logs = agent(rows)
            # Adding Gumbel noise and taking the largest draws from the distribution.
            actions = (logs - torch.empty_like(logs).exponential_().log()).argmax(1, keepdim=True)
            obs, rewards, *_ = envs.step(actions[:, 0].numpy())

            # Each gain is divided by its group's recent spread, so that no one episode dominates.
            rewards = rewards.reshape(args.copies, args.groups)
            gains = rewards - rewards.mean(0)
            variances += ((gains**2).mean(0) - variances) / min(8, update + 1)
            spreads = np.sqrt(variances + 0.3 * np.median(variances) + 1e-12)
            advantages = torch.tensor(gains / spreads, dtype=torch.float32).reshape(-1, 1)
            rollout.append((rows, counted, actions, logs.gather(1, actions)[:, 0], advantages))

        # The update. Each entry that counted has its own ratio, and its cluster's advantage.
        batch = [torch.cat(parts) for parts in zip(*rollout, strict=True)]
        for chosen in torch.randperm(len(batch[0])).chunk(args.minibatches):
            rows, counted, actions, old_logs, advantages = (part[chosen] for part in batch)
            logs = agent(rows)
            ratios = (logs.gather(1, actions)[:, 0] - old_logs).exp()
            clipped = ratios.clamp(1 - args.clip_coef, 1 + args.clip_coef)
            gain = torch.min(advantages * ratios, advantages * clipped)
            entropy = -(logs.exp() * logs).sum(1)
            loss = -((gain + args.ent_coef * entropy) * counted).sum(1).mean()
            optimizer.zero_grad()
            loss.backward()
            nn.utils.clip_grad_norm_(agent.parameters(), 0.5)
            optimizer.step()
    print(f"Trained in {(time.process_time() - start_s) / 60:.1f} CPU minutes.")
    if args.out:
        save_file(agent.state_dict(), args.out)

    table = tf_gym.compare(
        {"new": lambda env: agent},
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
