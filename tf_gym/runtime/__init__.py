"""Micro-clusters for real training jobs: a communication hook for PyTorch's DDP."""

from tf_gym.runtime.hook import MicroClusterState, micro_cluster_hook

__all__ = ["MicroClusterState", "micro_cluster_hook"]
