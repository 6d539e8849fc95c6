"""PPO (Schulman et al., 2017) with continuous actions, on a small NumPy environment, in the style of CleanRL."""

import math

import numpy as np
from ppo_config import Args

import shaped as sh
from shaped import nn, optim


class PointEnvs:
    """Points that are paid for staying near the origin. An action pushes their first coordinates."""

    def __init__(self, num_envs, obs_dim, seed=0):
        self.rng = np.random.default_rng(seed)
        self.state = self.rng.normal(size=(num_envs, obs_dim))

    def step(self, action):
        pushed = action.shape[1]
        self.state[:, :pushed] += 0.2 * np.clip(action, -1, 1)
        reward = -np.square(self.state[:, :pushed]).sum(axis=1)
        done = self.rng.random(len(reward)) < 0.05
        self.state[done] = self.rng.normal(size=self.state[done].shape)
        return self.state.copy(), reward, done


def layer_init(layer, gain=2**0.5):
    layer.weight.assign(sh.normal(layer.weight.shape, std=gain / math.sqrt(layer.in_features)))
    layer.bias.assign(sh.zeros((layer.out_features,)))
    return layer


def mlp(inputs, hidden, outputs, gain):
    return nn.Sequential(
        layer_init(nn.Linear(inputs, hidden)),
        nn.Tanh(),
        layer_init(nn.Linear(hidden, hidden)),
        nn.Tanh(),
        layer_init(nn.Linear(hidden, outputs), gain=gain),
    )


class Agent(nn.Module):
    def __init__(self, args):
        self.critic = mlp(args.obs_dim, args.hidden_size, 1, gain=1.0)
        self.actor_mean = mlp(args.obs_dim, args.hidden_size, args.action_dim, gain=0.01)
        self.actor_logstd = nn.Parameter(sh.zeros((1, args.action_dim)))

    def __call__(self, x, action=None):
        mean = self.actor_mean(x)
        logstd = self.actor_logstd.broadcast_like(mean.shape)
        if action is None:
            action = mean + logstd.exp() * sh.normal(mean.shape)
        logprob = -0.5 * ((action - mean) / logstd.exp()) ** 2 - logstd - 0.5 * math.log(2 * math.pi)
        entropy = logstd + 0.5 * math.log(2 * math.pi * math.e)
        return action, logprob.sum(1), entropy.sum(1), self.critic(x)


def estimate_advantages(rewards, values, dones, last_value, args):
    """`dones[t]` says that step `t` ended its episode."""
    advantages = sh.zeros_like(rewards)
    running = 0
    for t in reversed(range(args.num_steps)):
        following = last_value if t == args.num_steps - 1 else values[t + 1]
        alive = 1.0 - dones[t]
        delta = rewards[t] + args.gamma * following * alive - values[t]
        running = delta + args.gamma * args.gae_lambda * alive * running
        advantages = advantages.index_put(t, running)
    return advantages


def ppo_loss(agent, batch, args):
    _, logprob, entropy, value = agent(batch["obs"], batch["actions"])
    ratio = (logprob - batch["logprobs"]).exp()
    advantages = (batch["advantages"] - batch["advantages"].mean()) / (batch["advantages"].std() + 1e-8)
    clipped = sh.clamp(ratio, 1 - args.clip_coef, 1 + args.clip_coef)
    policy_loss = -sh.minimum(advantages * ratio, advantages * clipped).mean()
    value_loss = 0.5 * ((value.reshape_like((-1,)) - batch["returns"]) ** 2).mean()
    return policy_loss - args.ent_coef * entropy.mean() + args.vf_coef * value_loss


def train(args):
    """The mean reward of each iteration."""
    args.batch_size = int(args.num_envs * args.num_steps)
    args.minibatch_size = int(args.batch_size // args.num_minibatches)
    envs, agent = PointEnvs(args.num_envs, args.obs_dim), Agent(args)
    optimizer = optim.Adam(agent.parameters(), lr=args.learning_rate, eps=1e-5)

    obs = sh.zeros((args.num_steps, args.num_envs, args.obs_dim))
    actions = sh.zeros((args.num_steps, args.num_envs, args.action_dim))
    logprobs, rewards, dones, values = (sh.zeros((args.num_steps, args.num_envs)) for _ in range(4))
    next_obs = sh.tensor(envs.state, sh.f32)
    history = []
    for _ in range(args.num_iterations):
        with sh.no_grad():
            for step in range(args.num_steps):
                action, logprob, _, value = agent(next_obs)
                obs = obs.index_put(step, next_obs)
                actions = actions.index_put(step, action)
                logprobs = logprobs.index_put(step, logprob)
                values = values.index_put(step, value.flatten())
                state, reward, done = envs.step(action.numpy())
                rewards = rewards.index_put(step, sh.tensor(reward, sh.f32))
                dones = dones.index_put(step, sh.tensor(done, sh.f32))
                next_obs = sh.tensor(state, sh.f32)
            advantages = estimate_advantages(rewards, values, dones, agent.critic(next_obs).squeeze(1), args)

        rollout = {
            "obs": obs.reshape_like((-1, args.obs_dim)),
            "actions": actions.reshape_like((-1, args.action_dim)),
            "logprobs": logprobs.reshape_like((-1,)),
            "advantages": advantages.reshape_like((-1,)),
            "returns": (advantages + values).reshape_like((-1,)),
        }
        for _ in range(args.update_epochs):
            order = sh.permutation(args.batch_size)
            for start in range(0, args.batch_size, args.minibatch_size):
                rows = order[start : start + args.minibatch_size]
                loss = ppo_loss(agent, {name: column[rows] for name, column in rollout.items()}, args)
                optimizer.step(optim.clip_grad_norm(loss.backward(), args.max_grad_norm))
        history.append(rewards.mean().item())
    return history


def main():
    args = Args(
        obs_dim=7, action_dim=3, hidden_size=11, num_envs=5, num_steps=4, num_iterations=1, num_minibatches=2
    )
    print(f"mean reward {train(args)[-1]:.3f}")


if __name__ == "__main__":
    main()
