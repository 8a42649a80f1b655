"""PyTorch jobs for the monitor's tests: `python job.py MODE [STEPS]`.

All but `names` run unchanged on a real GPU. On the simulated driver no kernel
computes anything, so the values mean nothing.
"""

import argparse
import ctypes
import json
import os
import statistics
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from typing import cast

import torch
from torch import distributed, nn
from torch.cuda import nvtx
from torch.utils.data import DataLoader, TensorDataset

VOCABULARY = 256
WIDTH = 64
BATCH = 8
SEQUENCE = 32
RANKS = 2
# The simulated GPU's clock. A real one is within a factor of two.
CYCLES_PER_SECOND = 1_410_000_000


def transformer() -> nn.Module:
    layer = nn.TransformerEncoderLayer(
        WIDTH, nhead=4, dim_feedforward=2 * WIDTH, activation="gelu", batch_first=True
    )
    return nn.Sequential(
        nn.Embedding(VOCABULARY, WIDTH),
        nn.TransformerEncoder(layer, num_layers=2, enable_nested_tensor=False),
        nn.Linear(WIDTH, VOCABULARY),
    ).cuda()


class Trainer:
    def __init__(self, model: nn.Module, capturable: bool = False) -> None:
        self.model = model
        self.capturable = capturable
        self.optimizer = torch.optim.AdamW(model.parameters(), capturable=capturable)

    def step(self, tokens: torch.Tensor) -> torch.Tensor:
        # A graph must not capture weights that autocast has cached.
        autocast = torch.autocast(
            "cuda", torch.bfloat16, cache_enabled=not self.capturable
        )
        with nvtx.range("forward"), autocast:
            logits = self.model(tokens)
            loss = nn.functional.cross_entropy(logits.flatten(0, 1), tokens.flatten())
        with nvtx.range("backward"):
            loss.backward()
        with nvtx.range("optimizer"):
            nn.utils.clip_grad_norm_(self.model.parameters(), 1.0)
            self.optimizer.step()
            self.optimizer.zero_grad()
        return loss

    def train(self, steps: int, workers: int = 0) -> None:
        loader = DataLoader(
            TensorDataset(torch.randint(VOCABULARY, (steps * BATCH, SEQUENCE))),
            batch_size=BATCH,
            pin_memory=True,
            num_workers=workers,
            multiprocessing_context="fork" if workers else None,
        )
        for (tokens,) in loader:
            with nvtx.range("step"):
                self.step(tokens.cuda(non_blocking=True)).item()
        say(f"trained {steps} steps")


def say(line: str) -> None:
    """Prints a line in one write, so that the lines of two ranks do not mix."""
    os.write(1, f"{line}\n".encode())


def train(options: argparse.Namespace) -> None:
    Trainer(transformer()).train(options.steps, workers=2)


def capture(trainer: Trainer, tokens: torch.Tensor) -> torch.cuda.CUDAGraph:
    # What a step sets up on first use must exist before the capture.
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        for _ in range(3):
            trainer.step(tokens)
    torch.cuda.current_stream().wait_stream(side)

    captured = torch.cuda.CUDAGraph()
    with torch.cuda.graph(captured):
        trainer.step(tokens)
    return captured


def graph(options: argparse.Namespace) -> None:
    trainer = Trainer(transformer(), capturable=True)
    tokens = torch.randint(VOCABULARY, (BATCH, SEQUENCE)).cuda()
    captured = capture(trainer, tokens)
    for _ in range(options.steps):
        with nvtx.range("replay"):
            captured.replay()
        torch.cuda.synchronize()
    say(f"replayed {options.steps} steps")


def compiled(options: argparse.Namespace) -> None:
    # Both would time alternative kernels, with thousands of launches.
    settings = {"triton.autotune_pointwise": False, "shape_padding": False}
    # Module.compile() would skip a model made only of torch.nn's own classes.
    model = cast(nn.Module, torch.compile(transformer(), options=settings))
    Trainer(model).train(options.steps)


def train_rank(local_rank: int, steps: int, store: str | None) -> None:
    """Ranks share a GPU if there are too few, which gloo allows."""
    torch.cuda.set_device(local_rank % torch.cuda.device_count())
    distributed.init_process_group(
        "gloo",
        init_method=f"file://{os.path.abspath(store)}" if store else "env://",
        rank=int(os.environ["RANK"]),
        world_size=int(os.environ["WORLD_SIZE"]),
    )
    Trainer(nn.parallel.DistributedDataParallel(transformer())).train(steps)
    distributed.destroy_process_group()


def ddp(options: argparse.Namespace) -> None:
    if "LOCAL_RANK" not in os.environ:
        raise SystemExit(f"start it with `torchrun --nproc-per-node {RANKS}`")
    train_rank(int(os.environ["LOCAL_RANK"]), options.steps, options.store)


def spawned_rank(rank: int, steps: int, store: str) -> None:
    # Imported here, because the other modes must run where it is not installed.
    from setproctitle import setproctitle

    os.environ["RANK"] = str(rank)
    os.environ["WORLD_SIZE"] = str(RANKS)
    setproctitle(f"trainer::rank{rank}")
    train_rank(rank, steps, store)


def spawn(options: argparse.Namespace) -> None:
    with tempfile.TemporaryDirectory() as folder:
        store = os.path.join(folder, "store")
        torch.multiprocessing.spawn(spawned_rank, (options.steps, store), nprocs=RANKS)


def hang(options: argparse.Namespace) -> None:
    Trainer(transformer()).train(options.steps)
    torch.cuda._sleep(int(options.seconds * CYCLES_PER_SECOND))
    say(f"hanging {os.getpid()}")
    if options.wait == "poll":
        finished = torch.cuda.Event()
        finished.record()
        while not finished.query():
            time.sleep(0.01)
    else:
        torch.cuda.synchronize()


def profile_period(work: Callable[[], object]) -> None:
    """Runs `work` under torch.profiler, and prints its GPU events as one line of JSON."""
    with torch.profiler.profile() as profiler:
        # The profiler drops events that its clock puts just outside the period.
        time.sleep(0.05)
        work()
        torch.cuda.synchronize()
        time.sleep(0.05)
    assert profiler.profiler and profiler.profiler.kineto_results
    events = profiler.profiler.kineto_results.events()
    on_gpu = [
        event
        for event in events
        if event.device_type().name == "CUDA" and not event.is_user_annotation()
    ]
    calls = {
        event.correlation_id(): event
        for event in events
        if event.device_type().name == "CPU" and event.name().startswith("cu")
    }
    launches = [(event, calls[event.correlation_id()]) for event in on_gpu]
    delays = [event.start_ns() - call.start_ns() for event, call in launches]
    # A graph is replayed outside any operator.
    eager = [event for event, call in launches if "Graph" not in call.name()]
    durations = [event.duration_ns() for event in on_gpu]
    period = {
        "is": "profile",
        "events": Counter(event.name() for event in on_gpu),
        "with_operator": sum(event.linked_correlation_id() > 0 for event in eager),
        "eager": len(eager),
        "buffer_requests": sum("Buffer Request" in event.name() for event in events),
        "median_ns": statistics.median_low(durations or [0]),
        "least_delay_ns": min(delays, default=0),
    }
    say(json.dumps(period))


def profile(options: argparse.Namespace) -> None:
    """Profiles three periods with work between them. The first begins before CUDA does."""
    profile_period(lambda: torch.ones(WIDTH, device="cuda") + 1)
    trainer = Trainer(transformer(), capturable=True)
    tokens = torch.randint(VOCABULARY, (BATCH, SEQUENCE)).cuda()
    captured = capture(trainer, tokens)

    def work() -> None:
        for _ in range(options.steps):
            trainer.step(tokens).item()
            captured.replay()

    for _ in range(2):
        work()
        profile_period(work)
    work()
    torch.cuda.synchronize()


def names(_: argparse.Namespace) -> None:
    """Launches each of libtorch's kernels once, which only the simulator can do."""
    runtime = ctypes.CDLL("libcudart.so.13")
    if not hasattr(runtime, "simLaunchEveryKernel"):
        raise SystemExit("`names` needs the simulated driver")
    runtime.simLaunchEveryKernel()
    torch.cuda.synchronize()


MODES = {
    "train": train,
    "graph": graph,
    "compile": compiled,
    "ddp": ddp,
    "spawn": spawn,
    "hang": hang,
    "profile": profile,
    "names": names,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("mode", choices=MODES)
    parser.add_argument("steps", type=int, nargs="?", default=20)
    parser.add_argument(
        "--seconds", type=float, default=600, help="hang: how long the kernel spins"
    )
    parser.add_argument(
        "--wait",
        choices=["synchronize", "poll"],
        default="synchronize",
        help="hang: how the host waits for it",
    )
    parser.add_argument(
        "--store",
        metavar="FILE",
        help="ddp: meet in this new file, instead of at torchrun's port",
    )
    options = parser.parse_args()
    MODES[options.mode](options)


# Here, so that spawned ranks have them too.
torch.set_num_threads(1)
os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")

if __name__ == "__main__":
    main()
