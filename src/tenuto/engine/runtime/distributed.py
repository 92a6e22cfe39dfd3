"""The processes that train one run together. A lone process is the same thing with one rank."""

import os
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

from tenuto.errors import RankLostError, RecipeError, TenutoError, TrainingFailedError

Value = TypeVar("Value")

# The others wait this long for a rank that is reading data, evaluating or saving.
_PATIENCE = timedelta(hours=2)
_BUCKET_BYTES = 32 * 2**20


def local_rank() -> int:
    return int(os.environ.get("LOCAL_RANK", "0"))


def ranks_on_this_machine() -> int:
    return int(os.environ.get("LOCAL_WORLD_SIZE", "1"))


class Ranks:
    """Small values travel over a Gloo group of their own, so they never wait for tensors."""

    def __init__(self, host_group: Any = None) -> None:
        self._host_group = host_group
        self._tensor_groups: dict[str, Any] = {}
        self.size: int = 1 if host_group is None else dist.get_world_size()
        self.rank: int = 0 if host_group is None else dist.get_rank()

    @property
    def is_first(self) -> bool:
        return self.rank == 0

    def share(self, purpose: str, value: Value) -> list[Value]:
        """Every rank's value, in rank order, on every rank."""
        if self.size == 1:
            return [value]
        shared: list[Any] = [None] * self.size
        with self._reporting_loss():
            dist.all_gather_object(shared, (purpose, value), self._host_group)
        if len(purposes := sorted({each for each, _ in shared})) > 1:
            raise RecipeError(
                f"The ranks are out of step ({' against '.join(purposes)}). "
                "A callback that saves or evaluates must do so on every rank."
            )
        return [each for _, each in shared]

    @contextmanager
    def together(self, purpose: str) -> Iterator[None]:
        """Wait for every rank at the end. If one raised a TenutoError, all raise it."""
        failure = None
        try:
            yield
        except TenutoError as error:
            failure = error
        for rank, error_there in enumerate(self.share(purpose, failure)):
            if error_there is not None:
                raised = failure if failure and rank == self.rank else error_there
                raised.on_every_rank = True
                raise raised

    def add_up(self, tensors: Sequence[Tensor]) -> None:
        """Replace each tensor by its sum over the ranks."""
        self._in_buckets(tensors, lambda flat, group: dist.all_reduce(flat, group=group))

    @torch.no_grad()
    def begin_adding(self, bucket: Sequence[Tensor]) -> Callable[[], list[Tensor]]:
        """Send a copy. The function returned waits for the sums, and gives them."""
        flat, shapes = _flat(bucket), [tensor.shape for tensor in bucket]
        with self._reporting_loss():
            work = dist.all_reduce(flat, group=self._group_for(flat), async_op=True)

        def receive() -> list[Tensor]:
            with self._reporting_loss():
                work.wait()
            return _pieces(flat, shapes)

        return receive

    def copy_from_first(self, tensors: Sequence[Tensor]) -> None:
        self._in_buckets(tensors, lambda flat, group: dist.broadcast(flat, 0, group))

    @torch.no_grad()
    def _in_buckets(self, tensors: Sequence[Tensor], send: Callable[[Tensor, Any], object]) -> None:
        if self.size == 1:
            return
        for bucket in buckets(tensors):
            flat = _flat(bucket)
            with self._reporting_loss():
                send(flat, self._group_for(flat))
            torch._foreach_copy_(bucket, _pieces(flat, [tensor.shape for tensor in bucket]))

    def _group_for(self, tensor: Tensor) -> Any:
        # Windows has no NCCL, and Gloo carries a GPU's tensors through the host.
        backend = "nccl" if tensor.is_cuda and dist.is_nccl_available() else "gloo"
        if backend not in self._tensor_groups:
            self._tensor_groups[backend] = (
                _nccl_group(tensor.device) if backend == "nccl" else _gloo_group()
            )
        return self._tensor_groups[backend]

    @contextmanager
    def _reporting_loss(self) -> Iterator[None]:
        try:
            yield
        except RuntimeError as error:
            raise RankLostError(
                f"Rank {self.rank} lost touch with another rank ({_in_one_line(error)}). "
                "Run the same command to resume."
            ) from error


def _gloo_group() -> Any:
    return dist.new_group(None, _PATIENCE, "gloo")


def _nccl_group(device: torch.device) -> Any:
    """NCCL connects at its first use. A failure there is the machine's, and would come again."""
    try:
        group = dist.new_group(None, None, "nccl")
        dist.all_reduce(torch.zeros(1, device=device), group=group)
    except RuntimeError as error:
        raise TrainingFailedError(
            f"NCCL could not connect the GPUs: {_in_one_line(error)} Run it with NCCL_DEBUG=INFO "
            "for details. In Docker, it needs --shm-size=1g or more."
        ) from error
    return group


def _in_one_line(error: Exception) -> str:
    """NCCL names the cause last. Only torch's C++ stack is left out."""
    return " ".join(str(error).partition("Exception raised from")[0].split())


def _flat(tensors: Sequence[Tensor]) -> Tensor:
    return torch.cat([tensor.reshape(-1) for tensor in tensors])


def _pieces(flat: Tensor, shapes: Sequence[torch.Size]) -> list[Tensor]:
    pieces = flat.split([shape.numel() for shape in shapes])
    return [piece.view(shape) for piece, shape in zip(pieces, shapes, strict=True)]


def buckets(tensors: Sequence[Tensor]) -> Iterator[list[Tensor]]:
    bucket: list[Tensor] = []
    size = 0
    for tensor in tensors:
        if bucket and (size + tensor.nbytes > _BUCKET_BYTES or tensor.dtype != bucket[0].dtype):
            yield bucket
            bucket, size = [], 0
        bucket.append(tensor)
        size += tensor.nbytes
    if bucket:
        yield bucket


ALONE = Ranks()
_joined: dict[object, Ranks] = {}


def join(store: dist.Store | None = None, rank: int = -1, size: int = -1) -> Ranks:
    """This process's ranks: those of `store`, of an open process group, or of torchrun."""
    if not (dist.is_available() and dist.is_initialized()):
        if store is None:
            if int(os.environ.get("WORLD_SIZE", "1")) == 1:
                return ALONE
            meeting, rank, size = next(dist.rendezvous("env://", timeout=_PATIENCE))
            store = _unused_part_of(meeting, rank, size)
        dist.init_process_group("gloo", timeout=_PATIENCE, store=store, rank=rank, world_size=size)
    world = dist.group.WORLD
    if world not in _joined:
        is_gloo = dist.get_backend() == "gloo"
        _joined[world] = Ranks(world if is_gloo else _gloo_group())
    return _joined[world]


def _unused_part_of(store: dist.Store, rank: int, size: int) -> dist.Store:
    """Agree on a new key prefix.

    torchrun keeps its store across restarts, with the dead workers' addresses in it, and each
    machine counts restarts differently. So every rank asks under a name that is new.
    """
    own = uuid.uuid4().hex
    if rank > 0:
        store.set(f"asking/{rank}", own)
        prefix = store.get(f"answer/{own}").decode()
        store.set(f"{prefix}/agreed/{rank}", "")
        return dist.PrefixStore(prefix, store)
    deadline = time.monotonic() + _PATIENCE.total_seconds()
    for other in range(1, size):
        while not store.check([f"{own}/agreed/{other}"]):
            if time.monotonic() > deadline:
                raise RankLostError(f"Rank {other} never arrived. Check its machine's log.")
            store.set(f"answer/{store.get(f'asking/{other}').decode()}", own)
            time.sleep(0.02)
    return dist.PrefixStore(own, store)


def leave() -> None:
    _joined.clear()
    if dist.is_available() and dist.is_initialized():
        dist.destroy_process_group()
