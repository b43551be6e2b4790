"""The task of `ThunderfieldSite-v0`: `Thunderfield-v0`'s, with traffic classes, lag and a cap."""

from tf_gym.tasks.site.actions import (
    DISCRETE_SIZES,
    NODE_ACTIONS,
    as_discrete,
    decode,
    expand,
    masks,
)
from tf_gym.tasks.site.features import (
    FEATURE_RANGES,
    NODE_FEATURES,
    ROW_FEATURES,
    observe,
    row_reader,
)
from tf_gym.tasks.site.scoring import INFO_KEYS, report
from tf_gym.tasks.v0 import CLUSTER_FEATURES, ROW_BOUND, blank_memory, judge, reward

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
