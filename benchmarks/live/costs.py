"""What the live loop costs: the controller's and the hook's CPU time, and a job's time in `attach`.

Needs Linux and a C compiler, and for `--attach` an otherwise idle machine.
"""

import argparse
import itertools
import json
import resource
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack
from typing import Any

import numpy as np
import psutil
import zmq
from scipy import stats

from benchmarks import page
from benchmarks.live.local_site import LocalSite, job, local_site, rank_context, until
from tf_gym.live import transport
from tf_gym.telemetry.messages import GpuReport, NodeReport, Poll, RankReport, Request, parse

_CONTROLLERS = "dl-amcc-live", "planner"
_NODES, _GPUS, _STEPS = 256, 8, 20
_JOB_NODES = (64, 32, 32, *[16] * 3, *[8] * 5, *[4] * 5, *[2] * 5, *[1] * 10)
# Width, layers, batch and iterations. DDP's buckets have their usual size.
_MODELS = ((1024, 24, 64, 300), (512, 4, 64, 3000), (512, 4, 1024, 400))


def _reports() -> list[NodeReport]:
    """A full cluster, with its jobs scattered."""
    places, reports = iter(np.random.default_rng(0).permutation(_NODES)), []
    times = {"gradient_bytes": 4e9, "iteration_s": 0.8, "wait_s": 0.3, "best_iteration_s": 0.6}
    watts = {"power_w": 300, "limit_w": 400, "default_w": 400, "bounds_w": (200, 400)}
    for number, nodes in enumerate(_JOB_NODES):
        for index, node in enumerate(itertools.islice(places, nodes)):
            uuids = [f"GPU-{node:018}{gpu:018}" for gpu in range(_GPUS)]
            about = {"job": f"{number:032}", "name": str(number), "ranks": nodes * _GPUS} | times
            ranks = [RankReport(**about, rank=r, gpu=u) for r, u in enumerate(uuids, index * _GPUS)]
            gpus = [GpuReport(uuid=uuid, **watts) for uuid in uuids]
            reports.append(NodeReport(host=f"node{node}", token="0", gpus=gpus, ranks=ranks))
    return reports


def _steps(site: LocalSite) -> list[dict[str, Any]]:
    lines = site.log("control").split("\n")[:-1]
    return [json.loads(line) for line in lines if line.startswith("{")]


def decision_cpu_s(controller: str) -> tuple[float, float]:
    """A step's CPU time: the decision alone, and the whole process with its encrypted line."""
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most_files, 2**14), most_files))
    with local_site(1) as site, ExitStack() as held:
        site.scenario.write_text("[cluster]\npods = 8\nracks_per_pod = 8\nnodes_per_rack = 4\n")
        site.start_control("--controller", controller, "--apply")
        until(lambda: _steps(site), "the controller")
        secret, poller, reports = transport.read_credential(site.credential), zmq.Poller(), {}
        for report in _reports():
            address = transport.parse_address(site.address, secret)
            reports[line := held.enter_context(transport.connect(address, secret))] = report
            poller.register(line, zmq.POLLIN)
        for line, report in reports.items():
            line.poll(10_000, zmq.POLLOUT)
            transport.send(line, report)
        process, marks = psutil.Process(site.services["control"].pid), {}
        while len(marks) <= _STEPS + 3:
            for line, _ in (ready := poller.poll(100)):
                if isinstance(parse(Request, line.recv()).root, Poll):
                    transport.send(line, reports[line])
            if not ready and len((step := _steps(site)[-1])["jobs"]) == len(_JOB_NODES):
                marks.setdefault(step["step"], (step["cpu_s"], sum(process.cpu_times()[:2])))
    numbers = list(marks)[3:]
    whole_s = (marks[numbers[-1]][1] - marks[numbers[0]][1]) / (numbers[-1] - numbers[0])
    return float(np.mean([marks[number][0] for number in numbers])), whole_s


def _train_both(rank: int, shape: tuple[int, ...], results: Any) -> None:
    """Times fresh pairs of models in turn, since where each lies in memory changes its speed."""
    import torch

    from tf_gym.live.demo_job import new_model
    from tf_gym.runtime import attach

    width, layers, batch, iterations = shape
    inputs, logs, seconds = torch.randn(batch, width), [], []
    for pair in range(20):
        models = [new_model(layers, width, 25) for _ in range(2)][:: 1 if pair % 2 else -1]
        attachment, start_s = attach(models[1], gpu=f"gpu{rank}"), time.perf_counter()
        times_s = np.zeros((iterations // 20 + 3, 2))
        for iteration, row in enumerate(times_s):
            for which in (0, 1) if iteration % 2 else (1, 0):
                before_s = time.perf_counter()
                models[which].zero_grad()
                models[which](inputs).square().mean().backward()
                row[which] = time.perf_counter() - before_s
        # The reporter runs beside both models, so its time is charged to the attached one.
        reporter = next(thread for thread in threading.enumerate() if thread.name == "tf-gym")
        reporter_s = time.clock_gettime(time.pthread_getcpuclockid(reporter.ident))
        reporting = reporter_s / (time.perf_counter() - start_s)
        attachment.close()
        logs.append(np.log(times_s[3:, 1].sum() / times_s[3:, 0].sum() + reporting))
        seconds.append(times_s[3:, 0].mean())
    if rank == 0:
        results.put((np.mean(seconds), logs))


def attach_cost(shape: tuple[int, ...]) -> tuple[float, list[float]]:
    """Plain DDP's iteration time, and what `attach` adds as a share, with its 95% interval."""
    results = rank_context().Queue()
    with local_site(2) as site:
        site.start_control("--controller", "static", "--apply")
        site.start_agent(0)
        site.start_agent(1)
        until(lambda: any(step["agents"] == 2 for step in _steps(site)), "the agents")
        with job(site, _train_both, shape, results):
            iteration_s, logs = results.get(timeout=1800)
    reach = stats.t.ppf(0.975, len(logs) - 1) * stats.sem(logs)
    return iteration_s, np.expm1(np.mean(logs) + np.array([0, -reach, reach])).tolist()


def bucket_cpu_s(ranks: int) -> float:
    """Python's time for one bucket under `all-rack`, on racks of 2 nodes of 8, as on NCCL."""
    import torch
    import torch.distributed as dist
    import torch.testing._internal.distributed.fake_pg

    from tf_gym.runtime import MicroClusterState

    dist.init_process_group("fake", store=dist.HashStore(), rank=0, world_size=ranks)
    state = MicroClusterState(*(np.arange(ranks).reshape(-1, n) for n in (2 * _GPUS, _GPUS)))
    bucket, start_s = torch.ones(4099), time.thread_time()
    for _ in range(1000):
        state.average(bucket).wait()
    took_s = (time.thread_time() - start_s) / 1000
    state.close()
    dist.destroy_process_group()
    return took_s


def _cpu_rows() -> Iterator[tuple[str, str]]:
    for controller in _CONTROLLERS:
        alone_s, whole_s = decision_cpu_s(controller)
        yield f"A decision by `{controller}` for {_NODES} nodes of {_GPUS} GPUs", f"{alone_s:.1%}"
        yield "The same with all of the controller's messages", f"{whole_s:.1%}"
    for ranks in 64, 512:
        yield (
            f"The hook's launches for a bucket, at {ranks} ranks",
            f"{1e3 * bucket_cpu_s(ranks):.2f} ms",
        )


def _attach_rows() -> Iterator[tuple[str, str]]:
    for shape in _MODELS:
        iteration_s, (added, low, high) = attach_cost(shape)
        size_mib = 4 * shape[0] ** 2 * shape[1] / 2**20
        label = f"`attach`: {size_mib:.0f} MiB of gradients, {1e3 * iteration_s:.0f} ms iterations"
        yield label, f"{added:+.1%} ({low:+.1%} to {high:+.1%})"


def main() -> None:
    """Prints a table."""
    parser = argparse.ArgumentParser("python -m benchmarks.live.costs", description=__doc__)
    parser.add_argument("--attach", action="store_true", help="time a job instead, for 8 minutes")
    parser.add_argument("--write", action="store_true", help="also update docs/live.md")
    args = parser.parse_args()
    print(text := page.table(("What", "Cost"), _attach_rows() if args.attach else _cpu_rows()))
    if args.write:
        page.fill(page.DOCS / "live.md", {"attach-costs" if args.attach else "costs": text})


if __name__ == "__main__":
    main()
