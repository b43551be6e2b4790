"""Tells of a module's backward passes, from beside the path that its gradients take."""

import dataclasses
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Protocol

import torch
from torch import nn

# How far into an output's containers and objects tensors are looked for.
_DEPTH = 4


class Listener(Protocol):
    """What `Passes` calls."""

    def on_forward(self) -> bool:
        """A forward pass has recorded gradients. Returns whether to tell of its backward pass."""

    def on_computed(self) -> None:
        """A backward pass has launched all its compute."""

    def on_ended(self) -> None:
        """The callbacks in which DDP and FSDP wait for their gradients have run too."""


class Passes:
    """Hooks a module's outputs, whose gradients come first in the outermost backward pass.

    A copy of the module gets a copy of this, which does nothing.

    Args:
        module: It must be called, as in `module(inputs)`.
        listener: Is told of each pass.
        is_exact: Whether every pass must be seen from its start, even if that splits a compiled
            graph. If not, the module's first and last parameters are hooked as well.
    """

    _is_open = False

    def __init__(self, module: nn.Module, listener: Listener, is_exact: bool) -> None:
        self._listener, self._is_open, self._is_queued = listener, True, False
        hook = self._outside_the_graph if is_exact else self._after_forward
        # First, so that FSDP's own hooks on the outputs, and so its callback, come after ours.
        self._handles = [module.register_forward_hook(hook, prepend=True)]
        trained = [] if is_exact else [p for p in module.parameters() if p.requires_grad]
        for parameter in trained[:1] + trained[-1:]:
            self._handles.append(parameter.register_post_accumulate_grad_hook(self._begin))

    def __getstate__(self) -> dict[str, Any]:
        return {}

    def close(self) -> None:
        """Unhooks the module."""
        self._is_open = False
        for handle in self._handles:
            handle.remove()

    @torch.compiler.disable
    def _outside_the_graph(self, module: nn.Module, inputs: Any, output: Any) -> None:
        self._after_forward(module, inputs, output)

    def _after_forward(self, _module: nn.Module, _inputs: Any, output: Any) -> None:
        if not torch.compiler.is_dynamo_compiling() and self._is_open and torch.is_grad_enabled():
            self._is_queued = False  # A backward pass may have failed before its end.
            for tensor in _tensors(output, _DEPTH) if self._listener.on_forward() else ():
                # A view loses its hooks if it is changed in place, but its base does not.
                for hooked in tensor, tensor._base:
                    if hooked is not None and hooked.grad_fn is not None:
                        hooked.register_hook(self._begin)

    def _begin(self, _: torch.Tensor) -> None:
        if self._is_open and not self._is_queued and not _is_captured():
            self._is_queued = True
            _after_backward(self._computed)

    def _computed(self) -> None:
        self._listener.on_computed()
        _after_backward(self._ended)

    def _ended(self) -> None:
        self._is_queued = False
        self._listener.on_ended()


def _is_captured() -> bool:
    """Whether a CUDA graph is recording this pass, which reading a timer or order would spoil."""
    return torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing()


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
