"""Set-up and memory readings for the contenders that use torch."""

import torch


def start_device(device: str) -> None:
    """Create the CUDA context, which is off the clock for every contender."""
    if device == "cuda":
        torch.ones(1, device=device).item()


def start_peer(device: str) -> None:
    """Give a peer the arithmetic that bpexp arranges for itself."""
    torch.set_float32_matmul_precision("highest")
    torch.set_flush_denormal(True)  # vanishing gradients make denormals, which some CPUs are very slow on
    start_device(device)


def peak_gpu_bytes(device: str) -> int | None:
    return torch.cuda.max_memory_allocated() if device == "cuda" else None
