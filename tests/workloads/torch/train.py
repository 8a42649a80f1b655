"""A training loop with no annotation, into which one fault can be planted."""

import argparse
import gc
import time

import torch
from job import BATCH, SEQUENCE, VOCABULARY, transformer
from torch import nn
from torch.utils.data import DataLoader, Dataset

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("fault", choices=["none", "sleep", "item", "collect", "slower"])
parser.add_argument("--steps", type=int, default=40)
parser.add_argument("--accumulate", type=int, default=1)
options = parser.parse_args()


class Tokens(Dataset[torch.Tensor]):
    def __len__(self) -> int:
        return int(options.steps * options.accumulate * BATCH)

    def __getitem__(self, index: int) -> torch.Tensor:
        if options.fault == "sleep" and index % (10 * BATCH) == 8 * BATCH:
            time.sleep(0.6)  # a cold shard
        if options.fault == "slower":
            time.sleep(0.01)  # a slow disk
        return torch.randint(VOCABULARY, (SEQUENCE,))


def log_losses(losses: torch.Tensor) -> float:
    total = 0.0
    for _ in range(40):
        for loss in losses:
            total += loss.item()  # one sync for each token
    return total


def forward_and_backward(model: nn.Module, tokens: torch.Tensor) -> torch.Tensor:
    logits = model(tokens).flatten(0, 1)  # the forward pass
    losses = nn.functional.cross_entropy(logits, tokens.flatten(), reduction="none")
    losses.mean().backward()
    return losses


def update(
    model: nn.Module, optimizer: torch.optim.Optimizer, tokens: torch.Tensor
) -> torch.Tensor:
    """The optimizer runs the last pass itself, as it does under Lightning."""
    losses = []

    def closure() -> float:
        losses.append(forward_and_backward(model, tokens))
        return 0.0

    optimizer.step(closure)
    optimizer.zero_grad()
    return losses[0]


def train() -> None:
    model = transformer()
    optimizer = torch.optim.AdamW(model.parameters())
    cache = [[index] for index in range(4_000_000 * (options.fault == "collect"))]
    for index, batch in enumerate(DataLoader(Tokens(), batch_size=BATCH), 1):
        tokens = batch.cuda()
        if index % options.accumulate:
            losses = forward_and_backward(model, tokens)
        else:
            losses = update(model, optimizer, tokens)
        if options.fault == "item" and index % 10 == 8:
            log_losses(losses.detach())
        if cache and index == 20:
            gc.collect()
    torch.cuda.synchronize()


train()
