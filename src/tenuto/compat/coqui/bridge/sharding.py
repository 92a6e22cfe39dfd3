"""Dealing a model's loader to the ranks, whether or not the model has done that itself."""

import hashlib
import math
import os
import signal
import threading
from collections.abc import Callable, Iterator, Mapping
from itertools import islice
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, DistributedSampler

from tenuto.compat.coqui.api.console import logger
from tenuto.engine.runtime import randomness
from tenuto.engine.runtime.distributed import Ranks
from tenuto.errors import InputError

CPU = torch.device("cpu")


def leaves(value: Any) -> Iterator[Any]:
    if isinstance(value, Mapping | list | tuple):
        for each in value.values() if isinstance(value, Mapping) else value:
            yield from leaves(each)
    elif hasattr(value, "__dataclass_fields__"):
        yield from leaves(vars(value))
    else:
        yield value


def _fingerprint(batch: Any) -> str:
    digest = hashlib.sha256()
    for leaf in leaves(batch):
        if isinstance(leaf, Tensor):
            digest.update(leaf.cpu().flatten().contiguous().view(torch.uint8).numpy().tobytes())
        elif isinstance(leaf, np.ndarray):
            digest.update(leaf.tobytes())
        elif isinstance(leaf, str | int | float):
            digest.update(repr(leaf).encode())
    return digest.hexdigest()


class _OutliveSignal:
    """Ctrl-C and a job's SIGTERM also reach loader workers, whose death would prevent a save."""

    def __init__(self, inner: Callable[[int], None] | None) -> None:
        self._inner = inner

    def __call__(self, worker: int) -> None:
        def obey_only_parent() -> None:
            while signal.sigwaitinfo([signal.SIGTERM]).si_pid != os.getppid():
                continue
            os._exit(0)

        signal.signal(signal.SIGINT, signal.SIG_IGN)
        if hasattr(signal, "sigwaitinfo"):
            signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
            # Also for threads that libraries started before this, which do not inherit the mask.
            signal.signal(signal.SIGTERM, lambda *_: None)
            threading.Thread(target=obey_only_parent, daemon=True).start()
        if self._inner:
            self._inner(worker)


class FirstBatches:
    """A loader cut short, for `small_run` where there is no list of samples to cut."""

    def __init__(self, loader: Any, most: int) -> None:
        self._loader, self._most = loader, most

    def __len__(self) -> int:
        return min(len(self._loader), self._most)

    def __iter__(self) -> Iterator[Any]:
        return islice(self._loader, self._most)

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_loader"), name)


class Shard:
    """This rank's batches of `loader`. Every rank makes one, and asks for `length`, together."""

    def __init__(self, loader: Any, ranks: Ranks) -> None:
        self.loader = loader
        self._ranks = ranks
        batch_sampler = getattr(loader, "batch_sampler", None)
        self._samplers = [getattr(loader, "sampler", None), batch_sampler]
        self._samplers.append(getattr(batch_sampler, "sampler", None))
        if isinstance(loader, DataLoader) and not isinstance(loader.worker_init_fn, _OutliveSignal):
            loader.worker_init_fn = _OutliveSignal(loader.worker_init_fn)
        self._stride = 1 if ranks.size == 1 or self._differs_by_rank() else ranks.size

    def _differs_by_rank(self) -> bool:
        if any(isinstance(sampler, DistributedSampler) for sampler in self._samplers):
            return True
        # With the same noise, only a model that shards by hand gives its ranks other batches.
        with randomness.isolated(CPU, 0):
            first = _fingerprint(next(iter(self.loader)))
        return len(set(self._ranks.share("first batch", (first, len(self.loader))))) > 1

    def length(self) -> int:
        return max(self._ranks.share("length", math.ceil(len(self.loader) / self._stride)))

    def set_epoch(self, epoch: int) -> None:
        for sampler in self._samplers:
            if isinstance(sampler, DistributedSampler):
                sampler.set_epoch(epoch)

    def __iter__(self) -> Iterator[Any]:
        return islice(self.loader, self._ranks.rank % self._stride, None, self._stride)

    def evened(self, length: int) -> Iterator[Any]:
        """Exactly `length` batches. A rank that would have fewer goes on from the beginning."""
        first = self._ranks.rank % self._stride
        return islice(self._repeated(), first, length * self._stride, self._stride)

    def _repeated(self) -> Iterator[Any]:
        while True:
            promised, given, batches = len(self.loader), 0, iter(self.loader)
            for given, batch in enumerate(batches, 1):
                if given == promised and next(batches, None) is not None:
                    logger.warning("The loader gives more than its %d batches; those count.", given)
                yield batch
            if not given:
                raise InputError("The train loader gave no batch. It must be re-iterable.")
            if given < promised:
                logger.warning("The loader gave %d of %d batches; some repeat.", given, promised)
