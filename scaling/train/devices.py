"""The device that trains: finding it, naming it, and what it can compute."""

import ctypes
import os
import platform
import warnings
from contextlib import suppress

import torch
from torch import nn

from scaling.errors import LaunchError, counted

# Lightning sets this on import. With it, `torch.cuda.is_available` only counts cards, and slowly.
NVML_CHECK = "PYTORCH_NVML_BASED_CUDA_CHECK"


def _driver_version() -> str:
    """Return the newest CUDA that the driver runs, such as 12.2."""
    version = ctypes.c_int()
    with suppress(OSError):
        ctypes.CDLL("libcuda.so.1").cuDriverGetVersion(ctypes.byref(version))
    # The driver gives 1000 * major + 10 * minor.
    return f"{version.value // 1000}.{version.value % 1000 // 10}" if version.value else ""


def _unusable_gpu_error(cards: int) -> LaunchError:
    built = str(torch.version.cuda)
    driver = _driver_version()
    # A driver runs any build of its own major version, or of an older one.
    if driver and int(driver.partition(".")[0]) < int(built.partition(".")[0]):
        way_out = (
            f"it was built for CUDA {built}, and the driver runs only {driver}. Install torch and torchvision built "
            f"for CUDA {driver.partition('.')[0]}.x, as pytorch.org lists them, or update the driver"
        )
    else:
        way_out = f"it was built for CUDA {built}, and the driver does not start. See what `nvidia-smi` says"
    gpus = counted(cards, "GPU")
    return LaunchError(
        f"this machine has {gpus}, but torch {torch.__version__} cannot use any: {way_out}. "
        "To use the CPU, set CUDA_VISIBLE_DEVICES to nothing."
    )


def _cuda_starts() -> bool:
    """Try to start CUDA, which torch does only while `NVML_CHECK` is unset."""
    nvml_check = os.environ.pop(NVML_CHECK, None)
    try:
        return torch.cuda.is_available()
    finally:
        if nvml_check:
            os.environ[NVML_CHECK] = nvml_check


def default_device() -> torch.device:
    """Return a GPU if there is one, NVIDIA's or Apple's. Never fall back to the CPU from one that does not work."""
    if os.environ.get("CUDA_VISIBLE_DEVICES") == "":
        return torch.device("cpu")
    with warnings.catch_warnings(action="ignore"):
        if _cuda_starts():
            return torch.device("cuda")
        # This asks the driver's management library, which answers whatever torch was built for.
        if cards := torch.cuda.device_count():
            raise _unusable_gpu_error(cards)
    return torch.device("mps" if torch.backends.mps.is_available() else "cpu")


def check_kernels(device: torch.device) -> None:
    """Run one kernel. CUDA starts on an old card, such as a V100, even if torch has no code for it."""
    try:
        torch.ones(2, device=device).sum().item()
    except RuntimeError as error:
        if "no kernel image" not in str(error):
            raise
        major, minor = torch.cuda.get_device_capability(device)
        raise LaunchError(
            f"torch {torch.__version__} has no kernels for this {device_name(device)}, which is sm_{major}{minor}. "
            f"It was built for {', '.join(torch.cuda.get_arch_list())}. Install torch and torchvision built for an "
            "older CUDA, as pytorch.org lists them. To use the CPU, set CUDA_VISIBLE_DEVICES to nothing."
        ) from None


def device_name(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    processor = torch.cpu.get_capabilities().get("cpu_name", platform.machine())
    return f"{processor} GPU" if device.type == "mps" else processor


def is_cpu_with_bf16(device: torch.device) -> bool:
    """Tell a CPU that has instructions for bf16. Others emulate it, at as little as a tenth of fp32's speed."""
    capabilities = torch.cpu.get_capabilities()
    return device.type == "cpu" and bool(capabilities.get("avx512_bf16") or capabilities.get("amx_bf16"))


def sum_dtype(device: torch.device) -> torch.dtype:
    """Return the dtype for sums. Apple's GPUs have no float64, and float32 counts 16 million images exactly."""
    return torch.float64 if device.type in ("cpu", "cuda") else torch.float32


def allow_tf32(matrices: bool, convolutions: bool) -> tuple[bool, bool]:
    """Set whether a GPU may use TF32 for fp32 products and convolutions, and return the previous settings."""
    before = torch.backends.cuda.matmul.allow_tf32, torch.backends.cudnn.allow_tf32
    torch.backends.cuda.matmul.allow_tf32 = matrices
    torch.backends.cudnn.allow_tf32 = convolutions
    return before


def memory_format_for(network: nn.Module, device: torch.device, precision: str) -> torch.memory_format:
    """Return the layout for a network's kernels and its images alike. On a CPU, the fast layers choose their own.

    Tensor cores take convolutions with their channels last, but do not take fp32, and CUDA's group norm would undo
    that layout in every layer.
    """
    has_group_norm = any(isinstance(layer, nn.GroupNorm) for layer in network.modules())
    prefers_channels_last = device.type == "cuda" and precision != "fp32" and not has_group_norm
    return torch.channels_last if prefers_channels_last else torch.contiguous_format
