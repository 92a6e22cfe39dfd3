"""Following each tensor's place through the operators, and counting what a real card would do."""

import sys
import threading
from collections import Counter
from contextlib import contextmanager
from dataclasses import dataclass, field

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

from tests.gpu.simulated import apple, hollow
from tests.gpu.simulated.allocator import Allocator

aten = torch.ops.aten
# EITHER: made inside C++ "on its input's device", which there reads as the CPU.
HOST, CARD, EITHER = "host", "card", "either"
HALVES = (torch.float16, torch.bfloat16)

_COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd
_SOURCE = "/tenuto/"
_READING = {aten._local_scalar_dense, aten.nonzero, aten.masked_select, aten.equal, aten._unique2}
_INDEXING = {aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}
_NO_KERNEL = {aten.empty, aten.empty_like, aten.empty_strided, aten.new_empty, aten._unsafe_view}
_NO_KERNEL |= {aten.new_empty_strided, aten.lift_fresh, aten.set_, aten.unsafe_split}
_PRODUCTS = {aten.convolution, aten.convolution_backward, aten.mm, aten.addmm, aten.bmm}
_PLANNED = {aten.convolution: "conv", aten.convolution_backward: "conv", aten._fft_r2c: "fft"}


@dataclass(frozen=True)
class Specification:
    """`kind` is cuda or mps. `built_for` is what torch's wheel has kernels for."""

    kind: str = "cuda"
    gigabytes: float = 24.0
    taken_gigabytes: float = 0.0
    spills: bool = False
    name: str = "Simulated card"
    capability: tuple[int, int] = (8, 6)
    built_for: tuple[str, ...] = ("sm_75", "sm_80", "sm_90", "sm_120", "compute_120")


@dataclass
class Tally:
    """`reads` and `blocking_uploads` make the host wait for the card, and are kept by caller."""

    operators: int = 0
    reads: Counter = field(default_factory=Counter)
    blocking_uploads: Counter = field(default_factory=Counter)
    unpinned_bytes: int = 0
    new_shapes: Counter = field(default_factory=Counter)
    peak_bytes: int = 0


def place_of(tensor):
    return getattr(tensor.untyped_storage(), "place", HOST)


def tensors_among(values):
    for value in values:
        if isinstance(value, Tensor):
            yield value
        elif isinstance(value, list | tuple):
            yield from tensors_among(value)


def caller():
    frame = sys._getframe(1)
    while frame and _SOURCE not in frame.f_code.co_filename:
        frame = frame.f_back
    if frame is None:
        return "?"
    return f"{frame.f_code.co_filename.rpartition(_SOURCE)[2]}:{frame.f_lineno}"


class Card(TorchDispatchMode):
    """`lacking` has the operators that were asked of Apple's GPU, and that it has no kernel for.

    While it `is_hollow`, it leaves out the arithmetic on large tensors.
    """

    def __init__(self, specification):
        super().__init__()
        self.specification, self.device = specification, torch.device(specification.kind, 0)
        sizes = specification.gigabytes * 1e9, specification.taken_gigabytes * 1e9
        self.memory = Allocator(*sizes, specification.spills)
        self.tally, self.lacking, self.generator = Tally(), {}, torch.Generator()
        self._shapes, self._local = set(), threading.local()
        self.is_hollow = False

    def take_tally(self):
        taken, self.tally = self.tally, Tally(peak_bytes=self.memory.used)
        return taken

    def mark(self, tensor, place):
        storage = tensor.untyped_storage()
        if place == CARD and getattr(storage, "place", None) != CARD:
            if self.device.type == "mps":
                apple.refuse_float64(tensor)
            self.memory.allocate(storage)
            self.tally.peak_bytes = max(self.tally.peak_bytes, self.memory.used)
        storage.place = place
        return tensor

    @contextmanager
    def making_on(self, place):
        before, self._local.place = getattr(self._local, "place", None), place
        try:
            yield
        finally:
            self._local.place = before

    def note_copy(self, source, is_upload, blocking):
        if not is_upload:
            self.tally.reads[caller()] += 1
        elif blocking:
            self.tally.blocking_uploads[caller()] += 1
        elif not getattr(source.untyped_storage(), "pinned", False):
            self.tally.unpinned_bytes += source.nbytes

    def note_shape(self, kind, *facts):
        """cuDNN and cuFFT make a plan for each shape that they have not met."""
        key = repr([(a.shape, a.dtype) if isinstance(a, Tensor) else a for a in facts])
        if key not in self._shapes:
            self._shapes.add(key)
            self.tally.new_shapes[kind] += 1

    def __torch_dispatch__(self, operator, types, arguments=(), options=None):
        options = options or {}
        if torch.is_inference_mode_enabled() and _is_composite(operator):
            # In any other mode, autograd has taken it apart already.
            with self:
                return operator._op_dk(_COMPOSITE, *arguments, **options)
        if operator.is_view or operator.namespace != "aten":
            return operator(*arguments, **options)
        inputs = list(tensors_among([*arguments, *options.values()]))
        places = [place_of(each) for each in inputs]
        place = CARD if CARD in places else HOST if HOST in places else EITHER
        if place == HOST and EITHER in places:
            sized = [where for each, where in zip(inputs, places, strict=True) if each.ndim]
            place = HOST if HOST in sized else EITHER
        if forced := getattr(self._local, "place", None):
            place = forced
        elif CARD in places and HOST in places:
            self._check_mixed(operator, arguments, options, inputs, places)
        if place == CARD:
            self._count(operator, arguments)
            output = self._launch(operator, arguments, options, inputs)
        else:
            output = operator(*arguments, **options)
        storages = (each.untyped_storage()._cdata for each in inputs)
        given = dict(zip(storages, places, strict=True))
        for each in tensors_among([output]):
            was = given.get(each.untyped_storage()._cdata)
            if was is None or (was == EITHER and place == CARD):
                self.mark(each, place)
        return output

    def _check_mixed(self, operator, arguments, options, inputs, places):
        kind = operator.overloadpacket
        if kind is aten.copy_:
            blocking = not (arguments[2:] or [options.get("non_blocking")])[0]
            self.note_copy(arguments[1], places[0] == CARD, blocking)
            return
        astray = [each for each, where in zip(inputs, places, strict=True) if where == HOST]
        if kind in _INDEXING and places[0] != HOST:
            indices = [id(each) for each in arguments[1]]
            if any(id(each) in indices for each in astray):
                self.tally.blocking_uploads[caller()] += 1
            astray = [each for each in astray if id(each) not in indices]
        writes_to_host = operator._schema.is_mutable and places[0] == HOST
        if writes_to_host or kind in (aten.cat, aten.stack) or any(each.ndim for each in astray):
            raise RuntimeError(
                f"Expected all tensors to be on the same device, but found {self.device} and cpu "
                f"({operator} at {caller()})"
            )

    def _count(self, operator, arguments):
        kind = operator.overloadpacket
        indices = tensors_among(arguments[1]) if kind is aten.index else ()
        by_mask = any(each.dtype == torch.bool for each in indices)
        if kind in _READING or by_mask or operator is aten.repeat_interleave.Tensor:
            self.tally.reads[caller()] += 1
        self.tally.operators += kind not in _NO_KERNEL
        if kind in _PLANNED:
            self.note_shape(_PLANNED[kind], operator, *arguments)
        name = operator.name().removeprefix("aten::")
        if self.device.type == "mps" and not apple.has_kernel(name):
            self.lacking[name] = caller()

    def _launch(self, operator, arguments, options, inputs):
        kind = operator.overloadpacket
        if kind in (aten._fused_adam_, aten._fused_adamw_):
            _check_layouts(*arguments[:4])
        if self.is_hollow:
            return hollow.launch(operator, arguments, options, inputs)
        if torch.Tag.nondeterministic_seeded in operator.tags:
            return self._draw(operator, arguments, options)
        if kind not in _PRODUCTS:
            return operator(*arguments, **options)
        if (half := inputs[0].dtype) in HALVES and all(each.dtype == half for each in inputs):
            # As tensor cores do, and far faster than a CPU's own fp16.
            wide = operator(*tree_map_only(Tensor, Tensor.float, arguments), **options)
            return tree_map_only(Tensor, lambda each: each.to(half), wide)
        return operator(*arguments, **options)

    def _draw(self, operator, arguments, options):
        if options.get("generator") is not None:
            raise RuntimeError(f"Expected a '{self.device.type}' generator but found 'cpu'")
        host = torch.get_rng_state()
        torch.set_rng_state(self.generator.get_state())
        try:
            return operator(*arguments, **options)
        finally:
            self.generator.set_state(torch.get_rng_state())
            torch.set_rng_state(host)


def _is_composite(operator):
    return torch._C._dispatch_has_kernel_for_dispatch_key(operator.name(), _COMPOSITE)


def _check_layouts(*lists):
    for group in zip(*lists, strict=True):
        dense = {
            tuple(stride for stride, n in zip(each.stride(), each.shape, strict=True) if n > 1)
            for each in group
        }
        if len(dense) > 1 or len({each.dtype for each in group}) > 1:
            raise RuntimeError("params, grads and moments must have one dtype and layout")
