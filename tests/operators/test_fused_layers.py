"""The operators that stand for a whole layer: a transformer encoder's, multi-head attention and an LSTM."""

import copy

import pytest
import torch
from judging import FLOATS, case, gradients, name_of
from primfuse._lowering import Lowering
from running import call_directly, check_compiled, check_direct, compiled
from test_attention_calls import noise
from torch import nn

aten = torch.ops.aten
BATCH, LENGTH, WIDTH, HEADS = 3, 5, 8, 2

# These are held to eager through `torch.lstm`, since eager's workspace is private to oneDNN.
RECURRENT = [aten.mkldnn_rnn_layer.default, aten.mkldnn_rnn_layer_backward.default]


def affine(outputs, inputs, dtype):
    return noise(outputs, inputs, dtype=dtype) / inputs**0.5, noise(outputs, dtype=dtype)


def projections(dtype):
    return *affine(3 * WIDTH, WIDTH, dtype), *affine(WIDTH, WIDTH, dtype)


def attention(query, key, value, *options, heads=HEADS):
    operator = aten._native_multi_head_attention.default
    return case(operator, query, key, value, WIDTH, heads, *projections(query.dtype), *options)


def encoder(x, use_gelu=False, norm_first=False, *mask):
    norms = [noise(WIDTH, dtype=x.dtype) for _ in range(4)]
    feed_forward = *affine(20, WIDTH, x.dtype), *affine(WIDTH, 20, x.dtype)
    settings = WIDTH, HEADS, *projections(x.dtype), use_gelu, norm_first, 1e-5
    return case(aten._transformer_encoder_layer_fwd.default, x, *settings, *norms, *feed_forward, *mask)


x, y, z = noise(3, BATCH, LENGTH, WIDTH)
future = torch.ones(LENGTH, LENGTH).triu(1).bool()
padding = torch.arange(LENGTH) >= torch.tensor([[5], [2], [4]])
MASKS = [
    (None, None),
    (future, 0),
    (future * -0.5, 0),
    (padding, 1),
    (padding.index_fill(0, torch.tensor(1), True), 1),
    (noise(BATCH, HEADS, LENGTH, LENGTH) > 1, 2),
]

CALLS = {
    "attention": [
        *(attention(x, y, z, mask, True, False, kind) for mask, kind in MASKS),
        *(attention(x, y, y, None, weights) for weights in (False, True)),
        *(attention(x.to(dtype), y.to(dtype), z.to(dtype)) for dtype in FLOATS),
        attention(x[:0], y[:0], z[:0]),
    ],
    "encoder": [
        *(encoder(x, False, False, *mask) for mask in MASKS),
        *(encoder(x.to(dtype), True, first) for dtype in FLOATS for first in (False, True)),
        encoder(x.transpose(0, 1), False, True),
        encoder(x[:1, :1]),
        encoder(x[:0]),
    ],
    "refusals": [
        attention(x, y[:, :4], z[:, :4]),
        attention(x[0], y[0], z[0]),
        attention(x, y.double(), z),
        attention(x, y, z, heads=3),
        encoder(x[..., :4]),
        encoder(x, False, False, future, None),
        encoder(x, False, False, future, 1),
        encoder(x, False, False, padding, 0),
        encoder(x, False, False, future.expand(BATCH, 1, -1, -1), 2),
    ],
}


@pytest.mark.parametrize("group", CALLS)
def test_calls(group):
    check_direct(CALLS[group])
    check_direct(CALLS[group], late=[int, float], shared={})


@pytest.fixture
def arrivals(monkeypatch):
    """The operators that reach primfuse."""
    seen, lower = set(), Lowering.compile

    def spy(lowering):
        seen.update(node.target for node in lowering.graph.nodes)
        return lower(lowering)

    monkeypatch.setattr(Lowering, "compile", spy)
    with torch._dynamo.config.patch(allow_rnn=True):
        yield seen


def check_module(module, *calls, dynamic=False):
    """Outputs and, if they are on, the parameters' gradients."""
    twin = copy.deepcopy(module)
    fast = compiled(lambda *args: twin(*args), dynamic=dynamic)
    for args in calls:
        ours, eager = fast(*args), module(*args)
        torch.testing.assert_close(ours, eager)
        torch.testing.assert_close(
            gradients(ours, list(twin.parameters())), gradients(eager, list(module.parameters()))
        )


@pytest.mark.parametrize("dynamic", [False, True])
@torch.no_grad()
def test_an_encoder_layer(arrivals, dynamic):
    layer = nn.TransformerEncoderLayer(WIDTH, HEADS, 20, activation="gelu", batch_first=True).eval()
    check_module(
        layer, (x,), (noise(2, 19, WIDTH),), (x, None, padding), (x, future, padding), dynamic=dynamic
    )
    assert aten._transformer_encoder_layer_fwd.default in arrivals


def test_an_encoder_layer_in_training():
    check_module(nn.TransformerEncoderLayer(WIDTH, HEADS, 20, 0.0, batch_first=True), (x, future, padding))


@pytest.mark.parametrize("training", [False, True])
def test_multi_head_attention(training):
    module = nn.MultiheadAttention(WIDTH, HEADS, batch_first=True).train(training)
    with torch.set_grad_enabled(training):
        check_module(module, (x, x, x, padding, True, future), (x, y, z, padding, False))


def lstm(length, layers=1, bidirectional=False, bias=True, dtype=torch.float32, used=slice(None)):
    module = nn.LSTM(WIDTH, 6, layers, bias, bidirectional=bidirectional, dtype=dtype)
    states = [noise(layers * (1 + bidirectional), BATCH, 6, dtype=dtype).requires_grad_() for _ in range(2)]

    def function(x, states, weights):
        return torch.lstm(x, states, weights, bias, layers, 0.0, True, bidirectional, False)[used]

    return case(function, noise(length, BATCH, WIDTH, dtype=dtype), states, list(module.parameters()))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=name_of)
def test_lstm_layers(arrivals, dtype):
    cases = [lstm(1, dtype=dtype), lstm(7, bidirectional=True, dtype=dtype), lstm(3, bias=False, dtype=dtype)]
    check_compiled(cases + [lstm(4, dtype=dtype, used=slice(n, n + 1)) for n in range(3)])
    assert arrivals.issuperset(RECURRENT)


@pytest.mark.parametrize("training", [False, True])
def test_a_deep_bidirectional_lstm_on_changing_sizes(arrivals, training):
    module = nn.LSTM(WIDTH, 6, 2, batch_first=True, bidirectional=True)
    with torch.set_grad_enabled(training):
        check_module(module, (x,), (noise(4, 9, WIDTH),), (noise(2, 9, WIDTH),), dynamic=True)
    assert arrivals.issuperset(RECURRENT[: 1 + training])


@pytest.mark.parametrize(
    "make",
    [
        lambda: nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.LSTM(WIDTH, 6, bidirectional=True)),
        lambda: nn.LSTM(WIDTH, 6, proj_size=4),
        lambda: nn.GRU(WIDTH, 6),
        lambda: nn.RNN(WIDTH, 6),
    ],
    ids=["lstm_with_input_gradient", "projected_lstm", "gru", "rnn"],
)
def test_layers_that_arrive_unrolled(arrivals, make):
    check_module(make(), (x,))
    assert aten.addmm.default in arrivals


@pytest.mark.parametrize(
    ("position", "wrong", "complaint"),
    [
        (0, x.double(), "must all be float32"),
        (0, x[:0], "at least one step"),
        (1, noise(24, WIDTH + 1), "4 \\* hidden_size gates"),
        (3, noise(6), "4 \\* hidden_size gates"),
        (6, noise(1, 2, 6), r"a state must be of size \[1, 5, 6\]"),
    ],
)
def test_an_lstm_layer_checks_its_operands(position, wrong, complaint):
    """Eager leaves this to `nn.LSTM`."""
    operands = [x, noise(24, WIDTH), noise(24, 6), noise(24), noise(24), *noise(2, 1, LENGTH, 6)]
    operands[position] = wrong
    with pytest.raises(RuntimeError, match=complaint):
        call_directly(RECURRENT[0], [*operands, False, [], 2, 6, 1, True, False, False, False], {})
