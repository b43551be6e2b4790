"""DL-AMCC's data and loss, and PPO's set-up."""
