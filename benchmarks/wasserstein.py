"""The Wasserstein-2 benchmark of Korotin et al. 2021, whose optimal transport map is known."""

import argparse
from pathlib import Path

import numpy as np
import ot
import torch
from contenders import by_torchcfm
from reporting import add_arguments, publish
from torch.nn.functional import celu, linear

import ipmf

PUBLISHED = {2: 0.1, 16: 2.2, 64: 3.2}
SPREAD = 0.4  # Of each Gaussian, where their centres are 1 apart.
TRAINED, TESTED = 100_000, 2**14


def convex(x, weights):
    """The sum over the rows `x` of an input-convex network's output."""

    def quadratic(layer):
        parts = ("quadratic_decomposed", "weight", "bias")
        square, weight, bias = (weights[f"quadratic_layers.{layer}.{part}"] for part in parts)
        return (x @ square[:, 0]).square() + linear(x, weight, bias)

    hidden = quadratic(0)
    for layer in (0, 1):
        hidden = celu(linear(hidden, weights[f"convex_layers.{layer}.weight"]) + quadratic(layer + 1))
    return linear(hidden, weights["final_layer.weight"]).sum() + x.square().sum() / 200


class Problem:
    """A mixture of three Gaussians, and its image under the gradient of a sum of two convex networks."""

    def __init__(self, folder, size):
        self.networks = [torch.load(folder / f"{size}_v{k}.pt", "cpu", weights_only=True) for k in (1, 2)]
        random = np.random.RandomState(0)  # The benchmark's mixture is defined by this seed.
        centres = np.array([random.permutation(3) - 1 for _ in range(size)]).T
        factors = random.normal(size=(3, size, size))
        factors *= SPREAD / np.linalg.norm(factors, axis=2, keepdims=True)
        unit = (np.mean(centres**2) + SPREAD**2) ** 0.5
        self.centres, self.factors = (torch.tensor(each / unit).float() for each in (centres, factors))
        raw = self.raw_map(self.source(2**16))
        self.centre, self.spread = raw.mean(0), raw.var(0).mean().sqrt()

    def source(self, count):
        parts = zip(self.centres, self.factors, torch.randint(3, (count,)).bincount(), strict=True)
        rows = [centre + torch.randn(size, len(centre)) @ factor.T for centre, factor, size in parts]
        return torch.cat(rows)[torch.randperm(count)]

    def raw_map(self, x):
        return torch.func.grad(lambda rows: sum(convex(rows, each) for each in self.networks))(x)

    def true_map(self, x):
        """The target has zero mean and unit variance."""
        return (self.raw_map(x) - self.centre) / self.spread


def scores(folder, size, minutes, steps, peer):
    """Each method's L2-UVP: its squared error against the true map, in % of the target's variance."""
    torch.manual_seed(0)
    problem = Problem(folder, size)
    source, target, x = (
        problem.source(TRAINED),
        problem.true_map(problem.source(TRAINED)),
        problem.source(TESTED),
    )
    gain, shift = ot.gaussian.empirical_bures_wasserstein_mapping(source, target)
    length = {"iterations": 0, "first_steps": steps} if steps else {"minutes": minutes}
    bridge = ipmf.fit(source, target, device="cpu", **length)
    outputs = {
        "ipmf, deterministic": bridge.sample(x, deterministic=True),
        "ipmf, one draw": bridge.sample(x, seed=0),
        "the linear map": x @ gain + shift,
    }
    for _, cfm in by_torchcfm(source, target, bridge.epsilon, [minutes] * peer):
        outputs |= {
            "torchcfm, deterministic": cfm.sample(x, deterministic=True),
            "torchcfm, one draw": cfm.sample(x),
        }
    return {name: 100 * float((y - problem.true_map(x)).square().mean()) for name, y in outputs.items()}


def main():
    parser = add_arguments(argparse.ArgumentParser(description=__doc__), seeds=())
    parser.add_argument(
        "folder", type=Path, help="benchmarks/Mix3toMix10 of iamalexkorotin/Wasserstein2Benchmark"
    )
    parser.add_argument("--dimensions", nargs="+", type=int, default=[2, 16, 64, 128])
    parser.add_argument("--minutes", type=float, default=5)
    parser.add_argument("--steps", type=int, help="give ipmf a first fit of so many steps instead")
    parser.add_argument("--torchcfm", action="store_true", help="also train torchcfm, for --minutes")
    args = parser.parse_args()
    found = [scores(args.folder, size, args.minutes, args.steps, args.torchcfm) for size in args.dimensions]
    rows = [[name, *(f"{each[name]:.2f}" for each in found)] for name in found[0]]
    rows.append(["the best in that paper", *(str(PUBLISHED.get(size, "")) for size in args.dimensions)])
    publish(args, "wasserstein", ["L2-UVP, %", *(f"D = {size}" for size in args.dimensions)], rows)


if __name__ == "__main__":
    main()
