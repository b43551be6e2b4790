import threading
from contextlib import contextmanager
from types import SimpleNamespace
from typing import TypeVar

import pytest
import torch

from tf_gym.runtime import pipeline as module
from tf_gym.runtime.orders import Orders
from tf_gym.runtime.pipeline import Pipeline


def noting(log, name):
    def turn(values):
        log.append(f"{values.item()}{name}")
        yield 1.0
        log.append(f"wait{values.item()}{name}")

    return lambda values: [turn(values)]


def test_three_buckets_are_in_three_stages_at_once():
    log, pipeline = [], Pipeline(waits_block=True)
    stages = [noting(log, name) for name in "abc"]
    futures = [pipeline.submit(torch.tensor([n]), stages, more=n < 2) for n in range(3)]
    assert [future.wait().item() for future in futures] == [0, 1, 2]
    # Each launch comes before the wait for the bucket ahead, which is on the same links.
    assert " ".join(log) == (
        "0a wait0a 0b 1a wait1a 1b wait0b 0c 2a wait2a 2b wait1b 1c wait0c wait2b 2c wait1c wait2c"
    )


def test_a_buckets_next_stage_is_launched_before_its_follower_comes():
    log, pipeline = [], Pipeline(waits_block=False)
    pipeline.submit(torch.tensor([0]), [noting(log, name) for name in "abc"], more=True)
    assert log == ["0a", "wait0a", "0b"]


def test_draining_finishes_a_bucket_whose_promised_follower_never_came():
    log, pipeline = [], Pipeline(waits_block=True)
    future = pipeline.submit(torch.tensor([0]), [noting(log, name) for name in "ab"], more=True)
    pipeline.drain()
    assert future.done()
    assert log == ["0a", "wait0a", "0b", "wait0b"]


def test_after_a_failure_no_stage_runs_and_every_bucket_reports_it():
    calls = []

    def stage(values):
        calls.append(values.item())
        raise RuntimeError("peer gone")

    pipeline = Pipeline(waits_block=True)
    for future in [pipeline.submit(torch.tensor([bucket]), [stage] * 2) for bucket in range(3)]:
        with pytest.raises(RuntimeError, match="peer gone"):
            future.wait()
    assert calls == [0]


def test_on_an_accelerator_the_callers_thread_launches_on_one_lasting_stream(monkeypatch):
    log = []

    class Future(torch.futures.Future[TypeVar("T")]):
        def __init__(self, devices):
            super().__init__()
            log.append(devices)

    class Stream:
        def __init__(self, device):
            log.append("new")

        def wait_stream(self, other):
            log.append(f"after {other}")

        def synchronize(self):
            log.append("synchronise")

    @contextmanager
    def stream(_):
        log.append("enter")
        yield
        log.append("leave")

    def stage(values):
        log.append(threading.current_thread())
        return []

    accelerator = SimpleNamespace(Stream=Stream, stream=stream, current_stream=lambda _: "compute")
    monkeypatch.setattr(module, "_is_accelerator", lambda _: True)
    monkeypatch.setattr(torch, "get_device_module", lambda _: accelerator)
    monkeypatch.setattr(torch.futures, "Future", Future)
    monkeypatch.setattr(torch.Tensor, "record_stream", lambda *_: log.append("kept"))
    pipeline, cpu = Pipeline(waits_block=False), torch.device("cpu")
    for _ in range(2):
        assert pipeline.submit(torch.ones(1), [stage]).done()
    pipeline.close()
    launch = ["after compute", "kept", "kept", "enter", threading.current_thread(), "leave"]
    assert log[:15] == [[cpu], "new", *launch, [cpu], *launch]
    assert log[-1] == "synchronise"


def test_an_order_is_awaited_by_an_accelerator_and_read_on_its_own_stream(monkeypatch):
    log = []

    @contextmanager
    def stream(_):
        log.append("enter")
        yield
        log.append("leave")

    accelerator = SimpleNamespace(Stream=lambda _: "own", stream=stream)
    work = SimpleNamespace(wait=lambda: log.append("wait"))
    monkeypatch.setattr(torch, "get_device_module", lambda _: accelerator)
    monkeypatch.setattr(torch, "zeros", lambda size, **_: torch.arange(size))
    monkeypatch.setattr(torch.distributed, "get_rank", lambda: 1)
    monkeypatch.setattr(torch.distributed, "broadcast", lambda *_, **__: work)
    orders = Orders(SimpleNamespace(size=lambda: 2), torch.device("cuda"))
    orders.send(None, 1)
    assert orders.receive() == ([1, 2], [3, 4])
    assert log == ["wait", "enter", "wait", "leave"]
