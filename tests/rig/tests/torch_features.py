"""Uses what common scripts use of PyTorch, and asserts what the simulation promises."""

import ctypes
import time

import torch
from torch import nn


def optimizers() -> None:
    for make in (torch.optim.SGD, torch.optim.Adam):
        for dtype in (torch.float32, torch.float16, torch.float64):
            model = nn.Sequential(nn.Linear(32, 64), nn.ReLU(), nn.Linear(64, 1))
            model.to("cuda", dtype)
            optimizer = make(model.parameters(), lr=0.1)
            model(torch.randn(16, 32, device="cuda", dtype=dtype)).mean().backward()
            optimizer.step()


def products() -> None:
    for dtype in (torch.float32, torch.bfloat16):
        x = torch.randn(2, 4, 64, 32, device="cuda", dtype=dtype, requires_grad=True)
        attention = nn.functional.scaled_dot_product_attention(x, x, x, is_causal=True)
        (attention @ x.mT).sum().backward()
        vector = x[0, 0, 0]
        torch.dot(vector, vector)
        torch.mv(x[0, 0], vector)


def copies() -> None:
    """Kernels compute nothing, but copies do move their data."""
    host = torch.arange(1024.0).pin_memory()
    assert host.is_pinned()
    side = torch.cuda.Stream(priority=-1)
    assert side.priority == -1
    with torch.cuda.stream(side):
        first = host.to("cuda:0", non_blocking=True)
    torch.cuda.current_stream().wait_stream(side)
    assert torch.equal(first.to("cuda:1").cpu(), host)


def memory() -> None:
    before, total = torch.cuda.mem_get_info()
    held = torch.empty(1 << 30, dtype=torch.uint8, device="cuda")
    assert total == 80 << 30
    assert before - torch.cuda.mem_get_info()[0] == held.numel()
    try:
        torch.empty(total, dtype=torch.uint8, device="cuda")
    except torch.OutOfMemoryError:
        return
    raise AssertionError("more memory was allocated than there is")


def sleep() -> None:
    start = torch.cuda.Event(enable_timing=True)
    end = torch.cuda.Event(enable_timing=True)
    # Queued behind this, the three follow each other without a gap.
    torch.cuda._sleep(1_410_000_000)
    start.record()
    torch.cuda._sleep(141_000_000)
    end.record()
    assert not end.query()
    end.synchronize()
    assert start.elapsed_time(end) == 100


def profiler() -> None:
    x = torch.ones(64, 64, device="cuda")
    for _ in range(2):
        with torch.profiler.profile() as profile:
            time.sleep(0.05)
            torch.cuda._sleep(14_100_000)
            torch.mm(x, x)
            torch.cuda.synchronize()
            time.sleep(0.05)
        cuda = torch.autograd.DeviceType.CUDA
        spin, product = [e for e in profile.events() if e.device_type == cuda]
        assert "spin_kernel" in spin.name
        assert abs(spin.device_time - 10_000) < 100, spin.device_time
        assert "sgemm" in product.name


def unsimulated() -> None:
    assert ctypes.CDLL("libcudart.so.13").cudaIpcGetMemHandle(None, None) == 801


for feature in (optimizers, products, copies, memory, sleep, profiler, unsimulated):
    feature()
