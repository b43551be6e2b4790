"""How long users wait: every feature, through every interface, on small and large inputs."""
