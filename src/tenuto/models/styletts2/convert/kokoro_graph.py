"""`StyleTts2.speak` as an ONNX graph with the inputs that Kokoro's runtimes give it.

It is written out and not traced: the tracer has no complex numbers, and would take a norm that a
style steers apart into five operators, where ONNX has one. Sequences are [length, channels], and
signals [1, channels, length].
"""

import math
from collections.abc import Iterable
from functools import reduce
from operator import add
from typing import Any

import onnx
import torch
from onnx import TensorProto, helper
from torch import nn

from tenuto.models.styletts2.convert import source_graph
from tenuto.models.styletts2.convert.graph_builder import Graph, Value
from tenuto.models.styletts2.convert.kokoro_onnx import OWN_PRODUCER
from tenuto.models.styletts2.networks.bert import Bert
from tenuto.models.styletts2.networks.decoder import Decoder
from tenuto.models.styletts2.networks.layers import SLOPE
from tenuto.models.styletts2.networks.model import StyleTts2
from tenuto.models.styletts2.networks.predictor import Predictor
from tenuto.models.styletts2.networks.text_encoder import TextEncoder
from tenuto.models.styletts2.networks.vocoders import HifiGan, IstftNet


@torch.no_grad()
def to_onnx(model: StyleTts2) -> onnx.ModelProto:
    """From `input_ids` [1, tokens], `style` [1, 2 x style channels] and `speed` [1].

    It gives `waveform` [1, samples], and each token's frames as `duration` [tokens].
    """
    graph = Graph(model)
    tokens = Value(graph, "input_ids").op("Squeeze", [0])
    acoustic, prosodic = Value(graph, "style").halves(1)
    read = graph.linear(model.bert_projection, _bert(model.bert, tokens))
    encoded = _encoded(model.predictor, read, prosodic)
    durations = _durations(model.predictor, encoded, Value(graph, "speed")).named("duration")
    owners = _owners(durations)
    hidden = _as_signal(graph.lstm(model.predictor.curve_lstm, encoded.op("Gather", owners)))
    pitch = _curve(model.predictor.pitch, hidden, prosodic).named("pitch")
    energy = _curve(model.predictor.energy, hidden, prosodic)
    text = _as_signal(_text(model.text_encoder, tokens).op("Gather", owners))
    _decoded(model.decoder, text, pitch, energy, acoustic).op("Squeeze", [1]).named("waveform")
    typed, real, whole = helper.make_tensor_value_info, TensorProto.FLOAT, TensorProto.INT64
    inputs = [
        typed("input_ids", whole, [1, "tokens"]),
        typed("style", real, [1, 2 * model.spec.architecture.style_channels]),
        typed("speed", real, [1]),
    ]
    outputs = [typed("waveform", real, [1, "samples"]), typed("duration", whole, ["tokens"])]
    return graph.finished(OWN_PRODUCER, inputs, outputs)


def _as_signal(sequence: Value) -> Value:
    return sequence.op("Transpose", perm=[1, 0]).op("Unsqueeze", [0])


def _as_sequence(signal: Value) -> Value:
    return signal.op("Squeeze", [0]).op("Transpose", perm=[1, 0])


def _bert(bert: Bert, tokens: Value) -> Value:
    graph, layer = tokens.graph, bert.layer
    embedded = (
        graph.weight(bert.symbols).op("Gather", tokens)
        + graph.weight(bert.segments).op("Gather", 0)
        + graph.weight(bert.positions).op("Slice", [0], tokens.op("Shape"))
    )
    hidden = graph.linear(bert.input, graph.layer_norm(bert.embedding_norm, embedded))

    def by_head(projection: nn.Module, rows: Value, order: list[int]) -> Value:
        split = graph.linear(projection, rows).op("Reshape", [0, layer.heads, -1])
        return split.op("Transpose", perm=order)

    for _ in range(bert.depth):
        queries = by_head(layer.query, hidden, [1, 0, 2])
        scores = queries.op("MatMul", by_head(layer.key, hidden, [1, 2, 0]))
        shares = (scores / math.sqrt(layer.query.out_features // layer.heads)).op("Softmax")
        seen = shares.op("MatMul", by_head(layer.value, hidden, [1, 0, 2]))
        seen = seen.op("Transpose", perm=[1, 0, 2]).op("Flatten", axis=1)
        hidden = graph.layer_norm(layer.attention_norm, hidden + graph.linear(layer.merge, seen))
        change = graph.linear(layer.narrow, _gelu(graph.linear(layer.widen, hidden)))
        hidden = graph.layer_norm(layer.output_norm, hidden + change)
    return hidden


def _gelu(hidden: Value) -> Value:
    inner = (hidden + hidden * hidden * hidden * 0.044715) * math.sqrt(2 / math.pi)
    return hidden * 0.5 * (inner.op("Tanh") + 1.0)


def _text(encoder: TextEncoder, tokens: Value) -> Value:
    graph = tokens.graph
    hidden = graph.weight(encoder.symbols).op("Gather", tokens)
    for conv, norm in zip(encoder.convs, encoder.norms, strict=True):
        hidden = graph.layer_norm(norm, _as_sequence(graph.conv(conv, _as_signal(hidden))))
        hidden = hidden.op("LeakyRelu", alpha=SLOPE)
    return graph.lstm(encoder.lstm, hidden)


def _encoded(predictor: Predictor, text: Value, style: Value) -> Value:
    graph = text.graph
    at_each_token = style.op("Expand", text.op("Shape", end=1).op("Concat", [1], axis=0))
    hidden = text.op("Concat", at_each_token, axis=1)
    for lstm, norm in zip(predictor.lstms, predictor.norms, strict=True):
        read = graph.lstm(lstm, hidden).op("LayerNormalization", *_scale_and_shift(norm, style))
        hidden = read.op("Concat", at_each_token, axis=1)
    return hidden


def _durations(predictor: Predictor, encoded: Value, speed: Value) -> Value:
    graph = encoded.graph
    logits = graph.linear(predictor.duration_output, graph.lstm(predictor.duration_lstm, encoded))
    unrounded = logits.op("Sigmoid").op("ReduceSum", [1], keepdims=0) / speed
    return unrounded.op("Round").op("Max", 1.0).op("Cast", to=TensorProto.INT64)


def _owners(durations: Value) -> Value:
    """Each frame's token, which is the number of tokens that have ended by then."""
    ends = durations.op("CumSum", 0)
    frames = durations.graph.op("Range", 0, ends.op("Gather", -1), 1).op("Unsqueeze", [1])
    ended = frames.op("GreaterOrEqual", ends).op("Cast", to=TensorProto.INT64)
    return ended.op("ReduceSum", [1], keepdims=0)


def _curve(head: Any, hidden: Value, style: Value) -> Value:
    for block in head.blocks:
        hidden = _styled_block(block, hidden, style)
    return hidden.graph.conv(head.output, hidden)


def _scale_and_shift(norm: nn.Module, style: Value) -> tuple[Value, Value]:
    scale, shift = style.graph.linear(norm, style).op("Squeeze", [0]).halves(0)
    return scale + 1.0, shift


def _normed(norm: nn.Module, signal: Value, style: Value) -> Value:
    return signal.op("InstanceNormalization", *_scale_and_shift(norm, style))


def _styled_block(block: Any, signal: Value, style: Value) -> Value:
    graph = signal.graph
    bypassed = signal if isinstance(block.bypass, nn.Identity) else graph.conv(block.bypass, signal)
    hidden = _normed(block.first_norm, signal, style).op("LeakyRelu", alpha=SLOPE)
    if block.stretch is not None:
        hidden = graph.conv(block.stretch, hidden)
        bypassed = bypassed.op("Resize", None, [1.0, 1.0, 2.0], mode="nearest")
    hidden = _normed(block.second_norm, graph.conv(block.first, hidden), style)
    return (graph.conv(block.second, hidden.op("LeakyRelu", alpha=SLOPE)) + bypassed) / math.sqrt(2)


def _decoded(decoder: Decoder, text: Value, pitch: Value, energy: Value, style: Value) -> Value:
    graph, vocoder = text.graph, decoder.vocoder
    curves = graph.conv(decoder.pitch_input, pitch), graph.conv(decoder.energy_input, energy)
    hidden = _styled_block(decoder.input, text.op("Concat", *curves, axis=1), style)
    reminder = graph.conv(decoder.text_reminder, text).op("Concat", *curves, axis=1)
    for block in decoder.blocks:
        hidden = _styled_block(block, hidden.op("Concat", reminder, axis=1), style)
    source = source_graph.excitation(vocoder.source, pitch)
    if isinstance(vocoder, HifiGan):
        for snake, level in zip(vocoder.snakes, vocoder.levels, strict=False):
            hidden = _level(level, _snake(snake, hidden), source, style, lacks_a_frame=False)
        return graph.conv(vocoder.output, _snake(vocoder.snakes[-1], hidden)).op("Tanh")
    assert isinstance(vocoder, IstftNet)
    source = source_graph.magnitudes_and_phases(vocoder.stft, source)
    for level in vocoder.levels:
        is_last = level is vocoder.levels[-1]
        hidden = _level(level, hidden.op("LeakyRelu", alpha=0.1), source, style, is_last)
    log_magnitude, phase = graph.conv(vocoder.output, hidden.op("LeakyRelu")).halves(1)
    return source_graph.inverse_stft(vocoder.stft, log_magnitude.op("Exp"), phase.op("Sin"))


def _level(level: Any, signal: Value, source: Value, style: Value, lacks_a_frame: bool) -> Value:
    graph = signal.graph
    signal = graph.conv(level.upsample, signal)
    if lacks_a_frame:
        signal = signal.op("Slice", [1], [2], [2]).op("Concat", signal, axis=2)
    signal += _stack(level.source_stack, graph.conv(level.source_input, source), style)
    summed: Value = reduce(add, (_stack(stack, signal, style) for stack in level.stacks))
    return summed / float(len(level.stacks))


def _stack(units: Iterable[Any], signal: Value, style: Value) -> Value:
    graph = signal.graph
    for unit in units:
        hidden = _snake(unit.first_snake, _normed(unit.first_norm, signal, style))
        hidden = _normed(unit.second_norm, graph.conv(unit.first, hidden), style)
        signal += graph.conv(unit.second, _snake(unit.second_snake, hidden))
    return signal


def _snake(snake: nn.Module, signal: Value) -> Value:
    frequency = signal.graph.weight(snake, "frequency")
    ripple = (signal * frequency).op("Sin")
    return signal + ripple * ripple * frequency.op("Reciprocal")
