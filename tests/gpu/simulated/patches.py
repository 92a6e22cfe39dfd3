"""The parts of torch's Python interface that must know of the pretend card."""

import warnings
from contextlib import nullcontext
from types import SimpleNamespace

import torch
from torch import Tensor
from torch.utils._python_dispatch import _disable_current_modes

from tests.gpu.simulated.card import CARD, EITHER, HOST, caller, place_of

_FACTORIES = "zeros ones empty full arange rand randn randint randperm linspace eye hann_window"
_LIKES = "zeros_like ones_like empty_like full_like rand_like randn_like"
_NEWS = "new_zeros new_ones new_empty new_full"
_BASE = torch._C.TensorBase


def replacements(card):
    """Pairs of an object, and the attributes that it gets."""
    warnings.filterwarnings("ignore", "PyTorch was compiled without cuDNN")
    yield from _tensors(card)
    yield from _layers(card)
    yield from (_cuda if card.device.type == "cuda" else _mps)(card)


def _tensors(card):
    def is_card(device):
        return isinstance(device, int) or torch.device(device).type == card.device.type

    def factory(make, follows_input):
        def made(*arguments, device=None, pin_memory=False, **options):
            if device is None and follows_input:
                return make(*arguments, **options)
            if device is not None and not is_card(device):
                options["device"] = device
            with card.making_on(CARD if device is not None and is_card(device) else HOST):
                tensor = make(*arguments, **options)
            return pinned(tensor) if pin_memory else tensor

        return made

    def from_data(make):
        def made(data, *arguments, device=None, pin_memory=False, **options):
            tensor = make(data, *arguments, **options)
            tensor = tensor if device is None else tensor.to(device)
            return pinned(tensor) if pin_memory else tensor

        return made

    def to(tensor, *arguments, copy=False, **options):
        device, dtype, non_blocking, layout = torch._C._nn._parse_to(*arguments, **options)
        if arguments and isinstance(arguments[0], Tensor):
            device = arguments[0].device
        kept = {"dtype": dtype or tensor.dtype, "memory_format": layout or torch.preserve_format}
        if device is None or device.type == "meta":
            return _BASE.to(tensor, device=device, copy=copy, **kept)
        now, wanted = place_of(tensor), CARD if is_card(device) else HOST
        if now == wanted:
            return _BASE.to(tensor, copy=copy, **kept)
        if now != EITHER:
            card.note_copy(tensor, wanted == CARD, not non_blocking)
        with card.making_on(wanted):
            return _BASE.to(tensor, copy=True, **kept)

    def numpy(tensor, *, force=False):
        if place_of(tensor) == CARD and not force:
            raise TypeError(f"can't convert {card.device} device type tensor to numpy.")
        return _BASE.numpy(tensor.cpu(), force=force)

    def tolist(tensor):
        if place_of(tensor) == CARD:
            card.tally.reads[caller()] += 1
        with _disable_current_modes():
            return _BASE.tolist(tensor)

    def pinned(tensor):
        if place_of(tensor) == CARD:
            raise RuntimeError("cannot pin a GPU's tensor: only dense CPU tensors can be pinned")
        (copied := tensor.clone()).untyped_storage().pinned = True
        return copied

    def grouped(lists, with_indices=False, group=torch._C._group_tensors_by_device_and_dtype):
        groups = group(lists, with_indices)
        return {(found[0][0][0].device, key[1]): found for key, found in groups.items()}

    def device_of(tensor):
        return card.device if place_of(tensor) == CARD else _BASE.device.__get__(tensor)

    methods = {
        "device": property(device_of),
        f"is_{card.device.type}": property(lambda tensor: place_of(tensor) == CARD),
        "is_cpu": property(lambda tensor: place_of(tensor) == HOST),
        "to": to,
        "cpu": lambda tensor: to(tensor, "cpu"),
        "cuda": lambda tensor, device=None, **options: to(tensor, card.device, **options),
        "new_tensor": lambda t, data: torch.tensor(data, dtype=t.dtype, device=t.device),
        "numpy": numpy,
        "tolist": tolist,
        "pin_memory": pinned,
        "is_pinned": lambda tensor: getattr(tensor.untyped_storage(), "pinned", False),
    }
    yield Tensor, methods | {name: factory(getattr(_BASE, name), True) for name in _NEWS.split()}
    yield torch, {name: factory(getattr(torch, name), False) for name in _FACTORIES.split()}
    yield torch, {name: factory(getattr(torch, name), True) for name in _LIKES.split()}
    yield torch, {name: from_data(getattr(torch, name)) for name in ("tensor", "as_tensor")}
    yield torch._C, {"_group_tensors_by_device_and_dtype": grouped}


def _layers(card):
    def lstm(module, *arguments, forward=torch.nn.LSTM.forward):
        output = forward(module, *arguments)
        hidden = output[0] if isinstance(output[0], Tensor) else output[0].data
        if not module.training and hidden.requires_grad and hidden.is_cuda:
            hidden.register_hook(refuse_backward)
        return output

    def refuse_backward(gradient):
        raise RuntimeError("cudnn RNN backward can only be called in training mode")

    def attention(*arguments, attend=torch.nn.functional.scaled_dot_product_attention, **named):
        by_cudnn = torch.is_autocast_enabled("cpu") and torch.backends.cuda.cudnn_sdp_enabled()
        if arguments[0].is_cuda and by_cudnn:
            card.note_shape("attention", *arguments)
        return attend(*arguments, **named)

    def autocast(mode, device_type, *arguments, start=torch.autocast.__init__, **options):
        start(mode, device_type.replace(card.device.type, "cpu"), *arguments, **options)

    def export(*arguments, trace=torch.onnx.export, **options):
        # Under any dispatch mode, the tracer records sizes as constants.
        with _disable_current_modes():
            return trace(*arguments, **options)

    yield torch.onnx, {"export": export}
    yield torch.nn.LSTM, {"forward": lstm}
    yield torch.nn.functional, {"scaled_dot_product_attention": attention}
    yield torch.autocast, {"__init__": autocast}


def _of_either_kind(card):
    def seed(number):
        card.generator.manual_seed(number)

    return {
        "is_available": lambda: True,
        "device_count": lambda: 1,
        "empty_cache": lambda: None,
        "synchronize": lambda device=None: None,
        "get_rng_state": lambda device=None: card.generator.get_state(),
        "set_rng_state": lambda state, device=None: card.generator.set_state(state),
        "manual_seed": seed,
        "manual_seed_all": seed,
        "set_per_process_memory_fraction": lambda share, device=None: setattr(
            card.memory, "share", share
        ),
    }


def _cuda(card):
    memory, specification = card.memory, card.specification
    properties = SimpleNamespace(name=specification.name, total_memory=memory.total)
    own = {
        "current_device": lambda: 0,
        "set_device": lambda device: None,
        "device": lambda device: nullcontext(),
        "is_current_stream_capturing": lambda: False,
        "get_arch_list": lambda: list(specification.built_for),
        "get_device_capability": lambda device=None: tuple(specification.capability),
        "get_device_name": lambda device=None: specification.name,
        "get_device_properties": lambda device=None: properties,
        "get_per_process_memory_fraction": lambda device=None: memory.share,
        "mem_get_info": lambda device=None: (memory.free, memory.total),
        "memory_allocated": lambda device=None: memory.used,
        "memory_reserved": lambda device=None: memory.used,
        "max_memory_allocated": lambda device=None: memory.peak,
        "reset_peak_memory_stats": lambda device=None: memory.reset_peak(),
    }
    yield torch.cuda, _of_either_kind(card) | own
    yield torch.version, {"cuda": "13.0"}


def _mps(card):
    own = {
        "recommended_max_memory": lambda: card.memory.total,
        "driver_allocated_memory": lambda: card.memory.used,
    }
    yield torch.mps, _of_either_kind(card) | own
    yield torch.backends.mps, {"is_available": lambda: True}
