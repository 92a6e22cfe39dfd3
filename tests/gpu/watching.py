"""Watching a run's forward passes on the CPU for what would go wrong, or slowly, on a GPU."""

import traceback
from collections import Counter
from contextlib import contextmanager
from pathlib import Path

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

import tenuto
from tenuto.engine import Callback
from tenuto.engine.runtime.hardware import Hardware

SOURCE = Path(tenuto.__file__).parent
aten = torch.ops.aten
# On a GPU, each of these waits for all the work before it.
_WAITING = {aten._local_scalar_dense, aten.nonzero, aten.masked_select, aten.equal, aten._unique2}
_COPYING = {torch.Tensor.tolist, torch.Tensor.cpu, torch.Tensor.numpy}
_INDEXING = {aten.index, aten.index_put, aten.index_put_}


def _caller():
    own = [each for each in traceback.extract_stack() if SOURCE in Path(each.filename).parents]
    frame = next(each for each in reversed(own) if not each.name.startswith("<"))
    return f"{Path(frame.filename).relative_to(SOURCE).as_posix()}:{frame.name}"


class _Waits(TorchDispatchMode):
    def __init__(self, reads):
        super().__init__()
        self._reads = reads

    def __torch_dispatch__(self, operation, types, arguments=(), options=None):
        kind = operation.overloadpacket
        by_mask = kind in _INDEXING and any(
            each is not None and each.dtype == torch.bool for each in arguments[1]
        )
        if kind in _WAITING or by_mask or operation is aten.repeat_interleave.Tensor:
            self._reads[_caller()] += 1
        return operation(*arguments, **options or {})


class _Copies(TorchFunctionMode):
    def __init__(self, reads):
        super().__init__()
        self._reads = reads

    def __torch_function__(self, function, types, arguments=(), options=None):
        if function in _COPYING:
            self._reads[_caller()] += 1
        return function(*arguments, **options or {})


class Watcher(Callback):
    """Counts host reads by caller. A tensor made without a device lands on `meta`, and fails."""

    def __init__(self, monkeypatch):
        self.reads, self.phases, self._in_step = Counter(), set(), False
        autocast = Hardware.autocast

        @contextmanager
        def watched(hardware):
            with autocast(hardware):
                if not self._in_step:
                    yield
                    return
                with torch.device("meta"), _Copies(self.reads), _Waits(self.reads):
                    yield

        monkeypatch.setattr(Hardware, "autocast", watched)

    def on_step_start(self, trainer):
        self._in_step = True

    def on_step_end(self, trainer, results):
        self._in_step = False
        self.phases |= {each.phase for each in results if each.outcome == "updated"}
