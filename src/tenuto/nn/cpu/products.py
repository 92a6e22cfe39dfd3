"""Matrix products that use the whole of an AMD processor.

torch gives fp32 products to MKL, which leaves AVX-512 unused there. oneDNN, which torch also
carries for its convolutions, uses it and is about twice as fast.

The operator is private, so a torch without it keeps MKL. The public way, `F.linear` on a tensor in
oneDNN's layout, is as fast but keeps a copy of each input and output for the backward pass.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

from tenuto.nn.layers import is_being_traced

# oneDNN builds a kernel for each new shape, which a smaller product would not repay.
_FEWEST_ROWS, _FEWEST_WEIGHTS = 16, 128 * 128


def _is_onednn_faster() -> bool:
    # SSE4a is AMD's alone. An older torch cannot tell, and keeps MKL.
    features: dict[str, Any] = getattr(torch.cpu, "get_capabilities", dict)()
    is_built_in = hasattr(torch.ops.mkldnn, "_linear_pointwise")
    return bool(is_built_in and features.get("sse4a") and features.get("avx512_f"))


_IS_ONEDNN_FASTER = _is_onednn_faster()


def _suits_onednn(hidden: Tensor, weight: Tensor) -> bool:
    return (
        _IS_ONEDNN_FASTER
        and hidden.is_cpu
        and not is_being_traced()
        and hidden.dtype == weight.dtype == torch.float32
        and not torch.is_autocast_enabled("cpu")
        and weight.numel() >= _FEWEST_WEIGHTS
        and hidden.numel() >= _FEWEST_ROWS * weight.shape[1]
    )


def _product(rows: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    # With gaps between the weight's rows, oneDNN would take its slow reference kernel.
    dense = weight if weight.T.is_contiguous() else weight.contiguous()
    output: Tensor = torch.ops.mkldnn._linear_pointwise(rows, dense, bias, "none", [], "")
    return output


def _transposed(matrix: Tensor) -> Tensor:
    # With a third axis, torch copies on all threads instead of one.
    return matrix.T[None].contiguous()[0]


class _ToWeights(torch.autograd.Function):
    """The weights' gradients, as a node of their own that a backward pass can leave out.

    Its output is only a stand-in, through which `_ToRows` hands on the product's gradient.
    """

    @staticmethod
    def forward(context: Any, weight: Tensor, bias: Tensor | None, rows: Tensor) -> Tensor:
        context.save_for_backward(rows if context.needs_input_grad[0] else None)
        return rows.new_empty(()).expand(len(rows), len(weight))

    @staticmethod
    @once_differentiable
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (rows,), wanted = context.saved_tensors, context.needs_input_grad
        of_weight = _product(_transposed(gradient), rows.T) if wanted[0] else None
        return of_weight, gradient.sum(0) if wanted[1] else None, None


class _ToRows(torch.autograd.Function):
    @staticmethod
    def forward(
        context: Any, rows: Tensor, stand_in: Tensor, weight: Tensor, bias: Tensor | None
    ) -> Tensor:
        context.save_for_backward(weight if context.needs_input_grad[0] else None)
        return _product(rows, weight, bias)

    @staticmethod
    @once_differentiable
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (weight,), wanted = context.saved_tensors, context.needs_input_grad
        return _product(gradient, weight.T) if wanted[0] else None, gradient, None, None


def linear(hidden: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """[..., inputs] and [outputs, inputs] to [..., outputs]."""
    if not _suits_onednn(hidden, weight):
        return F.linear(hidden, weight, bias)
    rows = hidden.reshape(-1, hidden.shape[-1])
    stand_in = _ToWeights.apply(weight, bias, rows.detach())  # type: ignore[no-untyped-call]
    fixed = weight.detach(), None if bias is None else bias.detach()
    output: Tensor = _ToRows.apply(rows, stand_in, *fixed)  # type: ignore[no-untyped-call]
    return output.view(*hidden.shape[:-1], -1)


class Linear(nn.Linear):
    def forward(self, input: Tensor) -> Tensor:
        return linear(input, self.weight, self.bias)
