# PPO with ClusterPolicy, for RL Baselines3 Zoo. docs/integrations.md has the command.
Thunderfield-v0:
  policy: tf_gym.sb3.ClusterPolicy
  # As `env_kwargs`, these would not reach the Zoo's evaluation.
  env_wrapper:
    - tf_gym.sb3.zoo.with_arguments:
        observations: rows
        actions: discrete
        reward: additive
        hold: 4
        # Short episodes show more mixes of jobs in the same number of steps.
        scenario: {control: {episode_steps: 96}}
  n_timesteps: 250000
  # `-optimize` tries rollouts of up to 4,096 steps, which take 150 MB for each environment.
  n_envs: 8
  n_steps: 192
  batch_size: 256
  n_epochs: 2
  learning_rate: lin_0.002
  ent_coef: 0.003
  # An action's effect is over within its hold.
  gamma: 0
