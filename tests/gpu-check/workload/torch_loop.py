"""Trains a small, launch-bound model and prints JSON: torch_loop.py STEPS [profile]."""

import contextlib
import json
import statistics
import sys
import time

import torch


def run(steps: int, profile: bool) -> dict[str, object]:
    layers = [torch.nn.Linear(512, 512) for _ in range(8)]
    model = torch.nn.Sequential(*layers).cuda()
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)
    batch = torch.randn(256, 512, device="cuda")
    times = []
    with torch.profiler.profile() if profile else contextlib.nullcontext() as profiler:
        for _ in range(steps):
            start = time.perf_counter_ns()
            optimizer.zero_grad()
            model(batch).square().mean().backward()
            optimizer.step()
            torch.cuda.synchronize()
            times.append(time.perf_counter_ns() - start)
    events = profiler.events() if profiler else []
    cuda = torch.autograd.DeviceType.CUDA
    return {
        "version": torch.__version__,
        "step_ns": statistics.median_low(times),
        "profiler_events": sum(event.device_type == cuda for event in events),
    }


if __name__ == "__main__":
    print(json.dumps({"is": "torch", **run(int(sys.argv[1]), "profile" in sys.argv)}))
