"""Micro-clusters for real training jobs: a DDP hook, and `attach` for any model."""

from tf_gym.runtime.attachment import attach
from tf_gym.runtime.hook import MicroClusterState, micro_cluster_hook

__all__ = ["MicroClusterState", "attach", "micro_cluster_hook"]
