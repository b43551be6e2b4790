"""The task of `Thunderfield-v0`. It is a `Task`, and it is released: nothing here may change."""

from tf_gym.tasks.v0.actions import DISCRETE_SIZES, NODE_ACTIONS, as_discrete, decode, expand, masks
from tf_gym.tasks.v0.features import CLUSTER_FEATURES, FEATURE_RANGES, NODE_FEATURES, observe
from tf_gym.tasks.v0.memory import blank_memory
from tf_gym.tasks.v0.rows import ROW_BOUND, ROW_FEATURES, row_reader
from tf_gym.tasks.v0.scoring import INFO_KEYS, judge, report, reward

__all__ = [
    "CLUSTER_FEATURES",
    "DISCRETE_SIZES",
    "FEATURE_RANGES",
    "INFO_KEYS",
    "NODE_ACTIONS",
    "NODE_FEATURES",
    "ROW_BOUND",
    "ROW_FEATURES",
    "as_discrete",
    "blank_memory",
    "decode",
    "expand",
    "judge",
    "masks",
    "observe",
    "report",
    "reward",
    "row_reader",
]
