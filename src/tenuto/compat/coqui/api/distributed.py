"""What scripts use on several devices."""

import functools
import logging
import os
from collections.abc import Callable, Iterator
from typing import Any, ParamSpec, TypeVar

import torch.distributed as dist
from torch import Tensor
from torch.utils.data import DistributedSampler

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


def is_dist_avail_and_initialized() -> bool:
    return dist.is_available() and dist.is_initialized()


def get_rank() -> int:
    return dist.get_rank() if is_dist_avail_and_initialized() else int(os.environ.get("RANK", 0))


def is_main_process() -> bool:
    return get_rank() == 0


def rank_zero_only(fn: Callable[Arguments, Result]) -> Callable[Arguments, Result | None]:
    @functools.wraps(fn)
    def on_first_rank(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> Result | None:
        return fn(*arguments, **keywords) if is_main_process() else None

    return on_first_rank


rank_zero_print = rank_zero_only(print)


def rank_zero_logger_info(message: str, logger: logging.Logger) -> None:
    rank_zero_only(logger.info)(message)


def reduce_tensor(tensor: Tensor, num_gpus: int) -> Tensor:
    share = tensor.detach() / num_gpus
    dist.all_reduce(share)
    return share


class DistributedSamplerWrapper(DistributedSampler[Any]):
    """This rank's stretch of what another sampler, or batch sampler, draws."""

    def __init__(
        self,
        sampler: Any,
        num_replicas: int | None = None,
        rank: int | None = None,
        shuffle: bool = True,
        seed: int = 0,
    ) -> None:
        super().__init__(sampler, num_replicas, rank, shuffle, seed)
        self._inner = sampler

    def __iter__(self) -> Iterator[Any]:
        drawn, first = list(self._inner), self.rank * self.num_samples
        return (drawn[at % len(drawn)] for at in range(first, first + self.num_samples))

    def set_epoch(self, epoch: int) -> None:
        self.epoch = epoch
        if hasattr(self._inner, "set_epoch"):
            self._inner.set_epoch(epoch)

    def state_dict(self) -> Any:
        return self._inner.state_dict()

    def load_state_dict(self, state_dict: Any) -> None:
        self._inner.load_state_dict(state_dict)
