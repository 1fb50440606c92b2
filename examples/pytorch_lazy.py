"""Trains an ordinary PyTorch model on Thalweg's lazy device, and saves it as a SavedModel.

    python examples/pytorch_lazy.py [--device cpu] [--export FOLDER]

The model learns to sort eight digits. Only the import and the device's name are Thalweg's.
"""

import argparse

import torch
from torch import nn

import thalweg.torch

LENGTH, WIDTH, BATCH = 8, 64, 64


class Sorter(nn.Module):
    def __init__(self):
        super().__init__()
        self.digits = nn.Embedding(10, WIDTH)
        self.places = nn.Parameter(torch.randn(LENGTH, WIDTH))
        self.layer = nn.TransformerEncoderLayer(WIDTH, 4, 2 * WIDTH, dropout=0, batch_first=True)
        self.head = nn.Linear(WIDTH, 10)

    def forward(self, digits):
        return self.head(self.layer(self.digits(digits) + self.places))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="thalweg")
    parser.add_argument("--steps", type=int, default=400)
    parser.add_argument("--export", metavar="FOLDER")
    options = parser.parse_args()

    torch.manual_seed(0)
    model = Sorter().to(options.device)
    optimizer = torch.optim.AdamW(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.01, options.steps)
    for _ in range(options.steps):
        digits = torch.randint(10, (BATCH, LENGTH), device=options.device)
        loss = nn.functional.cross_entropy(model(digits).mT, digits.sort().values)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()

    digits = torch.randint(10, (1000, LENGTH), device=options.device)
    with torch.no_grad():
        is_right = model.eval()(digits).argmax(-1) == digits.sort().values
    print(f"Digits in the right place: {is_right.float().mean():.1%}")
    print(thalweg.torch.report())
    if options.export:
        thalweg.torch.export(torch.export.export(model.cpu(), (digits[:1].cpu(),)), options.export)


if __name__ == "__main__":
    main()
