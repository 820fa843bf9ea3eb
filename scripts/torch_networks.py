"""Train two residual networks in PyTorch, and write what the tests compare hamflow with.

python scripts/torch_networks.py

It needs only torch. For each network, `tests/reference/torch_networks.json` gets the weights, the
outputs, and autograd's gradient of the loss at the output of each block.
"""

import json
from pathlib import Path

import torch

LAYERS = 4
DECAY = 0.002  # γ, in the penalty γ/2 times the sum of the squares of all the weights
FILE = Path(__file__).resolve().parent.parent / "tests/reference/torch_networks.json"


class Block(torch.nn.Module):
    def __init__(self, first, second):
        super().__init__()
        self.first, self.second = first, second

    def forward(self, x):
        return x + self.second(torch.tanh(self.first(x)))


def trained(blocks, x, y):
    """Adam finds a valley, and L-BFGS goes on to its floor, so that the network is stationary."""
    network = torch.nn.Sequential(*blocks)

    def objective(scale=1.0):
        network.zero_grad()
        squares = sum(weights.square().sum() for weights in network.parameters())
        value = scale * ((network(x) - y).square().mean() + DECAY / 2 * squares)
        value.backward()
        return value

    adam = torch.optim.Adam(network.parameters(), 0.01)
    for _ in range(500):
        adam.step(objective)
    limits = {"max_iter": 2000, "tolerance_grad": 1e-4, "tolerance_change": 0}
    # L-BFGS drops any step of too little curvature, which it judges on an absolute scale.
    search = torch.optim.LBFGS(network.parameters(), line_search_fn="strong_wolfe", **limits)
    search.step(lambda: objective(1e6))
    outputs = [x]
    for block in network:
        outputs.append(block(outputs[-1]))
    slopes = torch.autograd.grad((outputs[-1] - y).square().mean(), outputs[1:])
    return {
        "decay": DECAY,
        "inputs": x.tolist(),
        "targets": y.tolist(),
        "states": [{k: v.tolist() for k, v in block.state_dict().items()} for block in network],
        "outputs": outputs[-1].tolist(),
        "slopes": torch.stack(slopes).tolist(),
    }


def main():
    torch.set_default_dtype(torch.float64)
    torch.manual_seed(0)
    linear, convolution = torch.nn.Linear, torch.nn.Conv2d
    x, images = torch.randn(100, 2), torch.randn(4, 1, 6, 6)
    blurred = torch.nn.functional.avg_pool2d(images, 3, 1, 1)
    dense = [Block(linear(2, 4), linear(4, 2)) for _ in range(LAYERS)]
    padded = [
        Block(convolution(1, 2, 3, padding=1), convolution(2, 1, 3, padding=1))
        for _ in range(LAYERS)
    ]
    found = {
        "mlp": trained(dense, x, x + torch.sin(x.flip(1)) / 2),
        "convolution": trained(padded, images, 2 * blurred),
    }
    FILE.write_text(json.dumps(found) + "\n")


if __name__ == "__main__":
    main()
