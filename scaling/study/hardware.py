"""Time estimates for hardware that the user only names, such as `8xH100`, from its published peak FLOP/s."""

import re

from scaling.errors import InputError, listed, shown
from scaling.study.run import Run
from scaling.study.timings import Timings

_PRECISIONS = ("fp32", "tf32", "bf16")
# NVIDIA's data sheets: dense FLOP/s in each precision.
_PEAKS = {
    "A100": (19.5e12, 156e12, 312e12),
    "H100": (67e12, 494e12, 989e12),
    "H200": (67e12, 494e12, 989e12),
    "L4": (30e12, 60e12, 121e12),
    "L40S": (91e12, 183e12, 362e12),
}
# Assumed, and never measured here: the share of the peak that training reaches, and what any step takes to launch.
SHARE_OF_PEAK = 0.3
_LAUNCH_SECONDS = 0.008


class NamedHardware(Timings):
    """A number of cards of one kind, of which each run takes `devices`."""

    def __init__(self, text: str, devices: int = 1) -> None:
        super().__init__({}, on_gpu=True)
        match = re.fullmatch(r"(?:([1-9]\d{0,4})\s*[X*]\s*)?(\w+)", text.strip().upper())
        if not match or match[2] not in _PEAKS:
            raise InputError(f"--hardware {shown(text)} is not known. Write it like 8xH100, with {listed(_PEAKS)}.")
        cards = int(match[1] or 1)
        kind = match[2]
        if cards < devices:
            raise InputError(f"--hardware {shown(text)} has fewer cards than --devices {devices}. Lower that.")
        self.name = f"{cards}x{kind}"
        self.workers = cards // devices
        self._peaks = {precision: devices * peak for precision, peak in zip(_PRECISIONS, _PEAKS[kind], strict=True)}

    def step_seconds(self, run: Run) -> float:
        return _LAUNCH_SECONDS + run.step_flops / (SHARE_OF_PEAK * self._peaks[run.config.precision])

    @property
    def basis(self) -> str:
        return f"an estimate from {SHARE_OF_PEAK:.0%} of the published peak, not a measurement"
