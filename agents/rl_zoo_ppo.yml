# A starting point for RL Baselines3 Zoo's stock PPO. docs/integrations.md has the command.
Thunderfield-v0:
  policy: MlpPolicy
  n_timesteps: 1000000
  n_envs: 8
  n_steps: 256
  batch_size: 512
  n_epochs: 4
  learning_rate: 0.0003
  # An action shows within an iteration or two, so a long horizon only adds noise.
  gamma: 0.7
  gae_lambda: 0.9
  # Observations are already in [-1, 2]. Left as they are, the saved model needs no statistics.
  normalize: "dict(norm_obs=False, norm_reward=True)"
  policy_kwargs: "dict(net_arch=[128, 128], log_std_init=-1)"
