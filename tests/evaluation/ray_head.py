"""Runs a Ray cluster on loopback until standard input closes, and prints its address.

Even with the dashboard and usage reports off, Ray's head starts an API server that asks three
clouds' metadata addresses where it runs, and accelerator detection may ask one too. Neither has a
switch, so both are replaced here. test_ray.py sets the switches that do exist.
"""

import sys
from unittest import mock

import ray
from ray._private import accelerators, ray_constants
from ray._private.node import Node

assert not ray_constants.ENABLE_RAY_CLUSTER, "Ray would probe a public address for its own."
# `patch.object` fails if a later Ray has renamed either, before anything has started.
with (
    mock.patch.object(Node, "start_api_server"),
    mock.patch.object(accelerators, "get_all_accelerator_resource_names", set),
):
    cluster = ray.init(
        "local",
        num_cpus=2,
        num_gpus=0,
        include_dashboard=False,
        object_store_memory=100 * 2**20,
        log_to_driver=False,
        _node_ip_address="127.0.0.1",
        _temp_dir=sys.argv[1],
    )
print(cluster.address_info["gcs_address"], flush=True)
sys.stdin.read()
ray.shutdown()
