"""How close do PPO and a recurrent MAPPO come to p*?

    pip install torch stable-baselines3 ".[env]"
    python examples/deep_rl.py

Both maximise E[r + λ log q − λ log π] without a discount, which is minus the cost of KL control.
The environment's ``lam`` adds the second term to the reward, and each learner adds the third.
"""

import copy

import torch
from matplotlib import pyplot
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from torch import nn
from torch.distributions import Categorical

from comparisons import compare, plot_learning_curves
from klcontrol import MOVES, observation_policy
from klcontrol.environment import CentralStagHunt, VectorStagHunt


def ppo(game, lam, rng, steps=204_800, checkpoints=10):
    """Stable-Baselines3's PPO, as one controller that picks the joint move."""
    torch.set_num_threads(1)
    env = make_vec_env(lambda: CentralStagHunt(game, observation="flat", lam=lam, joint=True), 64)
    tuning = {"n_steps": 32, "batch_size": 256, "n_epochs": 4, "learning_rate": lambda x: 5e-3 * x}
    tuning["policy_kwargs"] = {"activation_fn": nn.ReLU}
    model, policies = PPO("MlpPolicy", env, gamma=1, seed=rng, **tuning), {}

    def keep(net):
        policies[model.num_timesteps] = observation_policy(
            lambda seen: net.get_distribution(torch.as_tensor(seen)),
            observation="flat",
            central=True,
            batched=True,
        )

    def after_step(step, _):
        step["rewards"] -= lam * step["log_probs"].numpy()  # ent_coef misses later steps' entropy
        if model.num_timesteps % (steps // checkpoints) == 0:
            keep(copy.deepcopy(model.policy))
        return True

    model.learn(steps, after_step)
    keep(model.policy)
    return policies


class Actor(nn.Module):
    """One recurrent network for all hunters: (batch, time, observation) to moves at each time."""

    def __init__(self, inputs, width=64):
        super().__init__()
        self.sense = nn.Sequential(nn.Linear(inputs, width), nn.ReLU())
        self.memory = nn.GRU(width, width, batch_first=True)
        self.logits = nn.Linear(width, len(MOVES))

    def forward(self, seen):
        return self.logits(self.memory(self.sense(seen))[0])

    def next_move(self, history):
        return Categorical(logits=self(torch.as_tensor(history))[:, -1])


@torch.no_grad()
def play(env, actor, lam, horizon):
    """Return a batch's observations, moves and their log-probabilities, and the team's rewards.

    The first three are (game, hunter, time, ...), and the rewards (game, time).
    """
    seen, steps = [torch.tensor(env.reset()[0])], []
    for _ in range(horizon):
        choice = actor.next_move(torch.stack(seen, 2).flatten(0, 1))
        moves, shape = choice.sample(), seen[0].shape[:2]
        log_probs = choice.log_prob(moves).view(shape)
        observation, reward, *_ = env.step(moves.view(shape).numpy())
        reward = torch.tensor(reward, dtype=torch.float32) - lam * log_probs.sum(1)
        seen.append(torch.tensor(observation))
        steps.append((moves.view(shape), log_probs, reward))
    return torch.stack(seen[:-1], 2), *(torch.stack(part, -1) for part in zip(*steps, strict=True))


def mappo(game, lam, rng, updates=200, games=256, checkpoints=10):
    """Recurrent MAPPO: the hunters choose independently, and share a critic that sees them all."""
    torch.set_num_threads(1)
    torch.manual_seed(rng)
    env = VectorStagHunt(game, games, observation="flat", lam=lam)
    hunters, inputs = env.single_observation_space.shape
    actor = Actor(inputs)
    layers = nn.Linear(hunters * inputs, 64), nn.ReLU(), nn.Linear(64, 64), nn.ReLU()
    critic = nn.Sequential(*layers, nn.Linear(64, 1))
    optimiser = torch.optim.Adam([*actor.parameters(), *critic.parameters()], 5e-3)
    schedule = torch.optim.lr_scheduler.LinearLR(optimiser, 1, 0, updates)
    policies = {}
    for update in range(1, updates + 1):
        seen, moves, old_log_probs, rewards = play(env, actor, lam, game.horizon)
        states, returns = seen.transpose(1, 2).flatten(2), rewards.flip(1).cumsum(1).flip(1)
        advantages = (returns - critic(states)[..., 0]).detach()[:, None]
        for _ in range(3):
            choice = Categorical(logits=actor(seen.flatten(0, 1)).unflatten(0, (games, hunters)))
            ratio = (choice.log_prob(moves) - old_log_probs).exp()
            gain = torch.minimum(ratio * advantages, ratio.clamp(0.8, 1.2) * advantages)
            optimiser.zero_grad()
            (nn.functional.mse_loss(critic(states)[..., 0], returns) - gain.mean()).backward()
            optimiser.step()
        schedule.step()
        if update % (updates // checkpoints) == 0:
            policies[update * games * game.horizon] = observation_policy(
                copy.deepcopy(actor).next_move, observation="flat", batched=True, history=True
            )
    return policies


def main():
    lams = [0.3, 1.0, 2.0]
    table = compare(
        "duo",
        lams,
        ["passive", "bp", "ce", "natural", "natural-distributed"],
        seeds=3,
        learners={"PPO": ppo, "MAPPO": mappo},
        rollouts=512,  # × 100 iterations × 4 steps, as many as the others play
        checkpoints=10,
        out="results/deep-rl",
        progress=True,
    )
    columns = ["step", "reverse_kl", "forward_kl", "seconds"]
    print(table[table["final"]].groupby(["lam", "method"], sort=False)[columns].mean().round(3))
    figure, axes = pyplot.subplots(1, 3, figsize=(10, 4), layout="constrained")
    for ax, lam in zip(axes, lams, strict=True):
        plot_learning_curves(table, "reverse_kl", lam=lam, ax=ax)
    pyplot.setp(axes[1:], ylim=axes[0].get_ylim(), ylabel="")
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=7)
    figure.savefig("results/deep-rl/curves.png", dpi=130)


if __name__ == "__main__":
    main()
