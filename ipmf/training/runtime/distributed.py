"""The processes that share a run. For one process alone, all of this does nothing."""

import os
from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import Any, TypeVar

import torch
from accelerate.utils import broadcast, reduce
from torch import Tensor, distributed

from ipmf.errors import InputError
from ipmf.hardware import best_kind, choose_device, core_count

_Result = TypeVar("_Result")
_PATIENCE = timedelta(days=7)  # Rank 0 may work alone for hours. A rank that dies is noticed at once.


class Distributed:
    """Every rank holds the whole model and draws its own pairs. Rank 0 alone measures and writes."""

    def __init__(self, device: str) -> None:
        self.rank, self.world_size = 0, 1
        shared = int(os.environ.get("WORLD_SIZE", 1)) > 1
        self.device = choose_device(
            self._join(best_kind() if device == "auto" else device) if shared else device
        )

    def _join(self, name: str) -> torch.device:
        """Join the process group, and return this rank's device.

        No GPU is tried before joining, since it would then hold memory for every rank.
        """
        from accelerate import PartialState

        on_cpu = name.partition(":")[0] != "cuda"
        if on_cpu or not torch.cuda.is_available():
            choose_device(name)
        if not on_cpu and "LOCAL_RANK" not in os.environ:  # Every process would train alone, on one GPU.
            raise InputError(
                "WORLD_SIZE asks for several processes, but no LOCAL_RANK says which GPU is this one's. "
                "Start them with torchrun, or set it; under Slurm, to SLURM_LOCALID."
            )
        backend = "nccl" if not on_cpu and distributed.is_nccl_available() else "gloo"  # Windows has no NCCL.
        state = PartialState(cpu=on_cpu, backend=backend)
        self.rank, self.world_size = state.process_index, state.num_processes
        if on_cpu and os.environ.get("OMP_NUM_THREADS") == "1":  # As torchrun sets it.
            torch.set_num_threads(
                max(1, core_count() // int(os.environ.get("LOCAL_WORLD_SIZE", self.world_size)))
            )
        # Decisions travel between the hosts, so that no GPU has to be waited for.
        self._hosts: Any = distributed.new_group(backend="gloo", timeout=_PATIENCE)
        return state.device

    @property
    def is_main(self) -> bool:
        return self.rank == 0

    def all_mean(self, tensors: Sequence[Tensor]) -> None:
        """Replace each tensor by its mean over the ranks, in one exchange."""
        if self.world_size > 1 and tensors:
            flat = reduce(torch.cat([tensor.flatten() for tensor in tensors]), "mean")
            parts = flat.split([tensor.numel() for tensor in tensors])
            for tensor, part in zip(tensors, parts, strict=True):
                tensor.copy_(part.view(tensor.shape))

    def average_gradients(self, weights: Sequence[Tensor]) -> None:
        """Average gradients over the ranks. A missing one counts as zero, as another rank may have it."""
        if self.world_size > 1:
            for weight in weights:
                weight.grad = torch.zeros_like(weight) if weight.grad is None else weight.grad
            self.all_mean([weight.grad for weight in weights if weight.grad is not None])

    def broadcast(self, tensors: Sequence[Tensor]) -> None:
        """Replace each tensor by rank 0's."""
        for tensor in tensors if self.world_size > 1 else ():
            tensor.copy_(broadcast(tensor.contiguous()))

    def all_max(self, *values: float) -> list[float]:
        """Return the maximum of each value over the ranks."""
        if self.world_size == 1:
            return list(values)
        shared = torch.tensor(values, dtype=torch.float64)
        distributed.all_reduce(shared, distributed.ReduceOp.MAX, self._hosts)
        return shared.tolist()

    def on_rank_zero(self, question: Callable[[], _Result]) -> _Result:
        """Call `question` on rank 0, and return its result or raise its `InputError` on every rank."""
        if self.world_size == 1:
            return question()
        box: list[Any] = [None]
        if self.is_main:
            try:
                box[0] = question()
            except InputError as error:
                box[0] = error
        distributed.broadcast_object_list(box, 0, self._hosts)
        if isinstance(box[0], InputError):
            raise box[0]
        return box[0]
