"""The processes that share a run. For one process alone, all of this does nothing."""

import os
from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import Any, TypeVar

import torch
from torch import Tensor, distributed

from ipmf.errors import InputError
from ipmf.hardware import best_device_type, choose_device, core_count

_PATIENCE = timedelta(days=7)  # Rank 0 may work alone for hours. A rank that dies is noticed at once.

_Result = TypeVar("_Result")


class Distributed:
    """Every rank holds the whole model and draws its own pairs. Rank 0 alone measures and writes."""

    def __init__(self, device: str) -> None:
        self.rank, self.world_size = 0, 1
        shared = int(os.environ.get("WORLD_SIZE", 1)) > 1
        name = best_device_type() if shared and device == "auto" else device
        self.device = choose_device(self._join(name) if shared else device)

    def _join(self, name: str) -> torch.device:
        """Join the process group, and return this rank's device.

        No GPU is tried before joining, since it would then hold memory for every rank.
        """
        on_cpu = name.partition(":")[0] != "cuda"
        if on_cpu or not torch.cuda.is_available():
            choose_device(name)
        if not on_cpu and "LOCAL_RANK" not in os.environ:  # Every process would train alone, on one GPU.
            raise InputError(
                "WORLD_SIZE asks for several processes, but no LOCAL_RANK says which GPU is this one's. "
                "Start them with torchrun, or set it; under Slurm, to SLURM_LOCALID."
            )
        device = torch.device("cpu")
        if not on_cpu:
            device = torch.device("cuda", int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count())
            torch.cuda.set_device(device)
        if not distributed.is_initialized():
            has_nccl = not on_cpu and distributed.is_nccl_available()  # Windows lacks NCCL.
            try:
                distributed.init_process_group("nccl" if has_nccl else "gloo", timeout=_PATIENCE)
            except ValueError as error:
                raise InputError(f"WORLD_SIZE asks for several processes ({error}). Use torchrun.") from error
        self.rank, self.world_size = distributed.get_rank(), distributed.get_world_size()
        if on_cpu and os.environ.get("OMP_NUM_THREADS", "1") == "1":  # torchrun sets it to 1.
            local_ranks = int(os.environ.get("LOCAL_WORLD_SIZE", self.world_size))
            torch.set_num_threads(max(1, core_count() // local_ranks))
        # Decisions travel between the hosts, so that no GPU has to be waited for.
        self._hosts: Any = distributed.new_group(backend="gloo", timeout=_PATIENCE)
        return device

    @property
    def is_main(self) -> bool:
        return self.rank == 0

    def describe(self) -> str:
        return f"{self.device}, in {self.world_size} processes" if self.world_size > 1 else str(self.device)

    def all_mean(self, tensors: Sequence[Tensor]) -> None:
        """Replace each tensor by its mean over the ranks, in one exchange."""
        if self.world_size > 1 and tensors:
            flat = torch.cat([tensor.flatten() for tensor in tensors])
            distributed.all_reduce(flat)
            parts = (flat / self.world_size).split([tensor.numel() for tensor in tensors])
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
            distributed.broadcast(shared := tensor.contiguous(), 0)
            tensor.copy_(shared)

    def all_max(self, *values: float) -> list[float]:
        """Return the maximum of each value over the ranks."""
        if self.world_size == 1:
            return list(values)
        shared = torch.tensor(values, dtype=torch.float64)
        distributed.all_reduce(shared, distributed.ReduceOp.MAX, self._hosts)
        return shared.tolist()

    def wait_for_all(self) -> None:
        self.all_max(0)

    def on_rank_zero(self, call: Callable[[], _Result]) -> _Result:
        """Call `call` on rank 0, and return its result or raise its `InputError` on every rank."""
        if self.world_size == 1:
            return call()
        box: list[Any] = [None]
        if self.is_main:
            try:
                box[0] = call()
            except InputError as error:
                box[0] = error
        distributed.broadcast_object_list(box, 0, self._hosts)
        if isinstance(box[0], InputError):
            raise box[0]
        return box[0]

    def on_every_rank(self, load: Callable[[], _Result]) -> _Result:
        """Call `load` on every rank. If it raises an `InputError` on any, it raises on all."""
        try:
            result = load()
        except InputError:
            self.all_max(True)
            raise
        if self.all_max(False)[0]:
            raise InputError("Another process has failed. Its own message says why.")
        return result
