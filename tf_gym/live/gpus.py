"""A node's GPUs, through NVML. They are known by UUID, since indices change."""

import time
from collections.abc import Callable
from typing import Any, Protocol

import pynvml

from tf_gym.live.rates import Rate
from tf_gym.support.errors import InputError
from tf_gym.telemetry.messages import GpuReport


class GpuError(OSError):
    """A GPU refused, or is lost."""


class Gpus(Protocol):
    """What the agent asks of them. Limits are whole milliwatts."""

    @property
    def uuids(self) -> list[str]: ...

    def read(self, uuid: str) -> GpuReport:
        """Its readings. `bounds_w` is what the hardware allows."""

    def limit_mw(self, uuid: str) -> int:
        """The limit that was last set. Raises `GpuError`."""

    def set_limit_mw(self, uuid: str, limit_mw: int) -> None:
        """Raises `GpuError`."""


class Nvml:
    """The real ones.

    Raises:
        InputError: If there is no NVIDIA driver.
    """

    def __init__(self) -> None:
        try:
            pynvml.nvmlInit()
            count = pynvml.nvmlDeviceGetCount()
        except pynvml.NVMLError as error:
            raise InputError(f"NVML did not start: {error}. Check the NVIDIA driver.") from None
        handles = [_offered(pynvml.nvmlDeviceGetHandleByIndex, index) for index in range(count)]
        named = ((_offered(pynvml.nvmlDeviceGetUUID, h), h) for h in handles if h is not None)
        self._handles = {uuid: handle for uuid, handle in named if uuid}
        # The counter moves about ten times a second at best.
        self._energy = {uuid: Rate(least_span_s=0.2) for uuid in self._handles}

    @property
    def uuids(self) -> list[str]:
        return list(self._handles)

    @property
    def minors(self) -> dict[str, int]:
        """The N of each one's /dev/nvidiaN, in NVML's order."""
        found = (_offered(pynvml.nvmlDeviceGetMinorNumber, h) for h in self._handles.values())
        return {
            uuid: index if minor is None else minor
            for index, (uuid, minor) in enumerate(zip(self._handles, found, strict=True))
        }

    def read(self, uuid: str) -> GpuReport:
        handle = self._handles[uuid]
        limit_mw = _offered(pynvml.nvmlDeviceGetEnforcedPowerLimit, handle)
        limit_mw = limit_mw or _offered(pynvml.nvmlDeviceGetPowerManagementLimit, handle)
        range_mw = _offered(pynvml.nvmlDeviceGetPowerManagementLimitConstraints, handle)
        return GpuReport(
            uuid=uuid,
            power_w=_watts(self._mean_power_mw(uuid)),
            limit_w=_watts(limit_mw),
            default_w=_watts(_offered(pynvml.nvmlDeviceGetPowerManagementDefaultLimit, handle)),
            bounds_w=range_mw and (range_mw[0] / 1e3, range_mw[1] / 1e3),
        )

    def limit_mw(self, uuid: str) -> int:
        return int(self._call(pynvml.nvmlDeviceGetPowerManagementLimit, uuid))

    def set_limit_mw(self, uuid: str, limit_mw: int) -> None:
        self._call(pynvml.nvmlDeviceSetPowerManagementLimit, uuid, limit_mw)

    def _call(self, function: Callable[..., Any], uuid: str, *args: int) -> Any:
        if uuid not in self._handles:
            raise GpuError(f"{uuid} is not on this node")
        try:
            return function(self._handles[uuid], *args)
        except pynvml.NVMLError as error:
            raise GpuError(f"{uuid}: {error}") from None

    def _mean_power_mw(self, uuid: str) -> float | None:
        """From the energy counter, since older chips' power reading is that of one instant."""
        handle = self._handles[uuid]
        energy_mj = _offered(pynvml.nvmlDeviceGetTotalEnergyConsumption, handle)
        # No GPU draws nothing, so a counter that stands still says nothing.
        mean_mw = self._energy[uuid].add(energy_mj, time.monotonic())
        return mean_mw or _offered(pynvml.nvmlDeviceGetPowerUsage, handle)


def _offered(function: Callable[..., Any], argument: Any) -> Any:
    """A reading, or None if this chip or driver lacks it, or the GPU is lost."""
    try:
        return function(argument)
    except pynvml.NVMLError:
        return None


def _watts(milliwatts: float | None) -> float | None:
    # Drivers mark a missing value with a huge one.
    return milliwatts / 1e3 if milliwatts is not None and milliwatts < 1e8 else None
