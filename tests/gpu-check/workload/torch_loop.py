"""Trains a small, launch-bound model and prints JSON: torch_loop.py STEPS."""

import json
import statistics
import sys
import time

import torch


def run(steps: int) -> dict[str, object]:
    layers = [torch.nn.Linear(512, 512) for _ in range(8)]
    model = torch.nn.Sequential(*layers).cuda()
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)
    batch = torch.randn(256, 512, device="cuda")
    times = []
    for _ in range(steps):
        start = time.perf_counter_ns()
        optimizer.zero_grad()
        model(batch).square().mean().backward()
        optimizer.step()
        torch.cuda.synchronize()
        times.append(time.perf_counter_ns() - start)
    return {"version": torch.__version__, "step_ns": statistics.median_low(times)}


if __name__ == "__main__":
    print(json.dumps({"is": "torch", **run(int(sys.argv[1]))}))
