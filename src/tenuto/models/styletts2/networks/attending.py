"""The aligner's loop over the tokens: an LSTM that attends by content and by location.

Autograd would take some 70 operators for each token. This takes 13 forward and 12 backward, since
all that does not depend on the token before is done for all tokens at once, outside the loop.
"""

from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.autograd.function import once_differentiable


class Ingredients(NamedTuple):
    """The gates are in the order cell, output, forget, input. All tensors have one type.

    - `from_symbols` [tokens, batch, 4 x channels]: what each token adds to its gates.
    - `from_frames` [batch, frames, 4 x channels]: what attending to a frame adds to the next gates.
    - `from_state` [channels, 5 x channels]: from a state to the next gates, then to its query.
    - `keys` [frames, batch, channels], and `score` [channels].
    - `location` [2, taps, channels]: the filters of the last attention, and of the sum of all.
    - `bias` [tokens, frames, batch] joins the scores, and gets no gradient.
    """

    from_symbols: Tensor
    from_frames: Tensor
    from_state: Tensor
    keys: Tensor
    location: Tensor
    score: Tensor
    bias: Tensor


class _Trace(NamedTuple):
    """`cells` [tokens, batch, 6, channels] has three values, then the gate of each, unsquashed.

    They are the tanh of the new memory, the memory before, and the news. `attentions` has a row of
    zeros first, and zeros around the frames, as far as the location filters reach.
    """

    cells: Tensor
    states: Tensor
    matches: Tensor
    attentions: Tensor


def attend_in_turn(given: Ingredients) -> tuple[Tensor, Tensor]:
    """The attention [tokens, frames, batch], and the LSTM's states [tokens, batch, channels]."""
    learns = torch.is_grad_enabled() and any(each.requires_grad for each in given)
    found: tuple[Tensor, Tensor] = _Attending.apply(learns, *given)  # type: ignore[no-untyped-call]
    return found


def _only_the_sum(like: Tensor) -> Tensor:
    """[2, 1]. Of the two windows, the second adds up over the tokens."""
    return torch.arange(2, dtype=like.dtype, device=like.device)[:, None]


def _forward(given: Ingredients, keeps_matches: bool) -> _Trace:
    (tokens, frames, batch), (_, taps, channels) = given.bias.shape, given.location.shape
    zeros, reach = given.keys.new_zeros, taps // 2
    # Row t has the cell of token t, then the query of the token before it.
    cells = zeros(tokens + 1, batch, 7, channels)
    mixed, gates = cells[:, :, 2:].flatten(2), cells[:, :, 2:6].flatten(2)
    gates[:-1] = given.from_symbols
    matches = zeros(tokens if keeps_matches else 1, frames, batch, channels)
    attentions = zeros(tokens + 1, frames + 2 * reach, batch)
    windows, kept = zeros(frames, batch, 2, taps), _only_the_sum(given.keys)
    rows, keys = windows.view(-1, 2 * taps), given.keys.reshape(-1, channels)
    location = given.location.flatten(0, 1)
    scores = given.bias.clone(memory_format=torch.contiguous_format)

    # Views are made for all tokens at once, which costs the host far less than one by one.
    squashed, memory, news, queries = (cells[:, :, column].unbind() for column in (0, 1, 2, 6))
    pairs = cells[:, :, :6].unflatten(2, (2, 3))
    opened, written, states = pairs[:, :, :, 0].unbind(), pairs[:, :, :, 1:].unbind(), []
    next_mixed, next_gates = mixed[1:].unbind(), gates[1:, :, None].unbind()
    every_match = matches.expand(tokens, -1, -1, -1)
    match, match_rows = every_match.unbind(), every_match.flatten(1, 2).unbind()
    score, score_rows = scores.unbind(), scores.flatten(1).unbind()
    inner = attentions[1:, reach : reach + frames]
    attention, by_clip = inner.unbind(), inner.mT[:, :, None].unbind()
    around = attentions[1:].unfold(1, taps, 1)[:, :, :, None].unbind()
    for t in range(tokens):
        news[t].tanh_()
        torch.sum(F.glu(written[t], 1), (1, 2), out=memory[t + 1])
        torch.tanh(memory[t + 1], out=squashed[t])
        states.append(F.glu(opened[t], 1)[:, 0])
        next_mixed[t].addmm_(states[t], given.from_state)
        torch.addmm(keys, rows, location, out=match_rows[t])
        match[t].add_(queries[t + 1]).tanh_()
        score_rows[t].addmv_(match_rows[t], given.score)
        torch.softmax(score[t], 0, out=attention[t])
        torch.addcmul(around[t], windows, kept, out=windows)
        next_gates[t].baddbmm_(by_clip[t], given.from_frames)
    return _Trace(cells[:-1, :, :6], torch.stack(states), matches, attentions)


def _backward(
    given: Ingredients, trace: _Trace, of_attentions: Tensor, of_states: Tensor
) -> tuple[Tensor, ...]:
    """The gradients of all of `given` but the bias."""
    (tokens, frames, batch), (_, taps, channels) = given.bias.shape, given.location.shape
    zeros, reach = given.keys.new_zeros, taps // 2
    values, valves = trace.cells[:, :, :3], trace.cells[:, :, 3:].sigmoid()
    (squashed, _, news), (opening, forgetting, writing) = values.unbind(2), valves.unbind(2)
    is_output = (torch.arange(4, device=opening.device) == 1)[:, None]
    into_gates = torch.where(is_output, 1, (opening * (1 - squashed.square()))[:, :, None]).unbind()
    carried = torch.where(is_output, 0, forgetting[:, :, None]).unbind()
    # These two hold slopes, which the loop multiplies by the gradient that arrives there.
    of_mixed = zeros(tokens + 1, batch, 5, channels)
    of_mixed[:-1, :, 0] = writing * (1 - news.square())
    of_mixed[:-1, :, 1:4] = values * valves * (1 - valves)
    of_matches = trace.matches.square().sub_(1).mul_(-given.score)
    of_attentions = of_attentions.clone(memory_format=torch.contiguous_format)
    of_states = of_states.clone(memory_format=torch.contiguous_format)
    # For each gate, the gradient of what it goes into: the state for one, the memory for the rest.
    arriving, kept = zeros(batch, 4, channels), _only_the_sum(given.keys)
    spread, of_rows = zeros(frames + 2 * reach, batch, 2, taps), zeros(frames * batch, 2 * taps)
    of_windows, newest = spread[reach : reach + frames], of_rows.view(frames, batch, 2, taps)
    # With the taps reversed, all that one frame's attention went into lies on a diagonal.
    reversed_location = given.location.flip(1).flatten(0, 1).T
    diagonals = spread.unfold(0, taps, 1).diagonal(dim1=3, dim2=4)

    inner = trace.attentions[:, reach : reach + frames]
    attention, to_state = inner[1:].unbind(), given.from_state.T
    of_attention, by_clip = of_attentions.unbind(), of_attentions.mT[:, :, None].unbind()
    of_match, of_match_rows = of_matches.unbind(), of_matches.flatten(1, 2).unbind()
    of_state, of_query = of_states.unbind(), of_mixed[1:, :, 4].unbind()
    of_next_mixed, of_next_gates = of_mixed[1:].flatten(2), of_mixed[1:, :, :4].flatten(2)
    next_mixed, next_gates = of_next_mixed.unbind(), of_next_gates[:, :, None].unbind()
    of_gates = of_mixed[:, :, :4].unbind()
    to_frames, of_scores = given.from_frames.mT, []
    for t in reversed(range(tokens)):
        by_clip[t].baddbmm_(next_gates[t], to_frames)
        of_attention[t].add_(diagonals.sum((2, 3)))
        of_scores.append(torch._softmax_backward_data(of_attention[t], attention[t], 0, kept.dtype))
        torch.sum(of_match[t].mul_(of_scores[-1][..., None]), 0, out=of_query[t])
        torch.mm(of_match_rows[t], reversed_location, out=of_rows)
        torch.addcmul(newest, of_windows, kept, out=of_windows)
        of_state[t].addmm_(next_mixed[t], to_state)
        arriving.addcmul_(of_state[t][:, None], into_gates[t])
        of_gates[t].mul_(arriving)
        arriving.mul_(carried[t])

    earlier, of_all_rows = trace.attentions[:-1], of_matches.view(-1, channels)
    of_location = [
        each.unfold(1, taps, 1).reshape(-1, taps).T @ of_all_rows
        for each in (earlier, earlier.cumsum(0))
    ]
    return (
        of_mixed[:-1, :, :4].flatten(2),
        inner[1:].permute(2, 1, 0) @ of_next_gates.transpose(0, 1),
        trace.states.flatten(0, 1).T @ of_next_mixed.flatten(0, 1),
        of_matches.sum(0),
        torch.stack(of_location),
        torch.stack(of_scores[::-1]).flatten() @ trace.matches.view(-1, channels),
    )


class _Attending(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, learns: bool, *tensors: Tensor) -> tuple[Tensor, Tensor]:
        given = Ingredients(*tensors)
        trace = _forward(given, keeps_matches=learns)
        context.save_for_backward(*given, *trace)
        reach, frames = given.location.shape[1] // 2, len(given.keys)
        return trace.attentions[1:, reach : reach + frames].clone(), trace.states

    @staticmethod
    @once_differentiable
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        saved, count = context.saved_tensors, len(Ingredients._fields)
        given, trace = Ingredients(*saved[:count]), _Trace(*saved[count:])
        return None, *_backward(given, trace, *gradients), None
