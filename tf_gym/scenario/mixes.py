"""The models drawn for a trace's unnamed jobs, by the generation of the site's GPUs."""

from tf_gym.scenario.catalogues import catalogue_kin
from tf_gym.scenario.gpus import HOPPER_OR_LATER
from tf_gym.scenario.scenario import Scenario
from tf_gym.scenario.workload import Workload

# Assumed. Keys are the smallest sizes served. Each has a model that runs on any number of GPUs.
_HOPPER_MIX: dict[int, dict[str, float]] = {
    1: {"resnet50": 15, "bert-large": 20, "gpt-350m": 20, "gpt-760m": 20, "gpt-1.3b": 25},
    8: {"gpt-1.3b": 15, "gpt-2.7b": 15, "mistral-7b": 28, "llama3-8b": 28, "qwen2.5-14b": 14},
    32: {"gpt-2.7b": 5, "llama3-8b": 38, "qwen2.5-14b": 19, "qwen2.5-32b": 19, "llama3-70b": 19},
    128: {"gpt-2.7b": 1, "llama3-8b": 12, "qwen2.5-32b": 25, "llama3-70b": 50, "llama3-405b": 12},
}


def with_trace_mix(scenario: Scenario) -> Scenario:
    """On recent GPUs, language models replace the default mix. A scenario's own mix stays."""
    is_recent = catalogue_kin(scenario, scenario.cluster.gpu) in HOPPER_OR_LATER
    if not is_recent or scenario.workload.models_by_size != Workload().models_by_size:
        return scenario
    workload = scenario.workload.model_copy(update={"models_by_size": _HOPPER_MIX})
    return scenario.model_copy(update={"workload": workload})
