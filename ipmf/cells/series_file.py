"""Saves and loads a series as one file, which holds each gap's model description and tensors."""

from pathlib import Path
from typing import Any

from ipmf.cells.chain import Chain
from ipmf.errors import InputError
from ipmf.solvers import Solver
from ipmf.storage import model_file, tensor_file


def save(chain: Chain, path: Path, half: bool = False) -> None:
    description = {
        "times": chain.times,
        "column": chain.column,
        "gaps": [*map(model_file.describe_for_others, chain.gaps)],
    }
    tensors = {
        f"{index}.{name}": tensor
        for index, model in enumerate(chain.gaps)
        for name, tensor in model_file.tensors_of(model, half).items()
    }
    model_file.write(path, description, tensors)


def load(path: Path, device: str, network: model_file.OwnNetwork = None, solver: Solver | None = None) -> Any:
    """Load a `Chain`, or a `Model` if the file holds one bridge."""
    description, tensors = model_file.read(path)
    with model_file.blaming(path):
        if not model_file.is_series(description):
            return model_file.restore(description, tensors, device, network, solver)
        times, gaps = [*map(float, description["times"])], model_file.gaps_of(description)
        if not gaps or len(times) != len(gaps) + 1 or times != sorted(set(times)):
            raise InputError("its times do not fit its gaps.")
        models = [
            model_file.restore(gap, tensor_file.below(str(index), tensors), device, network, solver)
            for index, gap in enumerate(gaps)
        ]
        return Chain(times, models, description["column"])
