"""Tells of a module's backward passes, from beside the path that its gradients take."""

import dataclasses
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch
from torch import nn

# How far into an output's containers and objects tensors are looked for.
_DEPTH = 4


class Passes:
    """Hooks a module's outputs, whose gradients come first in the outermost backward pass.

    A copy of the module gets a copy of this, which does nothing.

    Args:
        module: It must be called, as in `module(inputs)`.
        on_forward: Is called after each forward pass that records gradients.
        on_computed: Is called when a backward pass has launched all its compute,
        on_ended: and this after the callbacks in which DDP and FSDP wait for their gradients.
    """

    _is_open = False

    def __init__(
        self,
        module: nn.Module,
        on_forward: Callable[[], None],
        on_computed: Callable[[], None],
        on_ended: Callable[[], None],
    ) -> None:
        self._on_forward, self._on_computed, self._on_ended = on_forward, on_computed, on_ended
        self._is_open, self._is_queued = True, False
        # First, so that FSDP's own hooks on the outputs, and so its callback, come after ours.
        self._handle = module.register_forward_hook(self._after_forward, prepend=True)

    def __getstate__(self) -> dict[str, Any]:
        return {}

    def close(self) -> None:
        """Unhooks the module."""
        self._is_open = False
        self._handle.remove()

    @torch.compiler.disable
    def _after_forward(self, _module: nn.Module, _inputs: Any, output: Any) -> None:
        if self._is_open and torch.is_grad_enabled():
            self._is_queued = False  # A backward pass may have failed before its end.
            self._on_forward()
            for tensor in _tensors(output, _DEPTH):
                # A view loses its hooks if it is changed in place, but its base does not.
                for hooked in tensor, tensor._base:
                    if hooked is not None and hooked.grad_fn is not None:
                        hooked.register_hook(self._begin)

    def _begin(self, _gradient: torch.Tensor) -> None:
        if self._is_open and not self._is_queued:
            self._is_queued = True
            _after_backward(self._computed)

    def _computed(self) -> None:
        self._is_queued = False
        self._on_computed()
        _after_backward(self._on_ended)


def _after_backward(callback: Callable[[], None]) -> None:
    # DDP and FSDP use the same queue, to which PyTorch has no public way in.
    engine: Any = torch.autograd.Variable._execution_engine
    engine.queue_callback(callback)


def _tensors(value: Any, depth: int) -> Iterator[torch.Tensor]:
    if isinstance(value, torch.Tensor):
        yield value
    elif depth and not isinstance(value, nn.Module | type):
        for part in _parts(value):
            yield from _tensors(part, depth - 1)


def _parts(value: Any) -> Any:
    if isinstance(value, Mapping):
        return value.values()
    if isinstance(value, list | tuple):
        return value
    if dataclasses.is_dataclass(value):
        return [getattr(value, field.name, None) for field in dataclasses.fields(value)]
    return getattr(value, "__dict__", {}).values()
