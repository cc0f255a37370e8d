"""Whole models, each as one graph with fallback off."""

import copy

import architectures
import primfuse
import pytest
import timm
import torch
import transformers
from against_eager import ModelCase, compiled, leaf
from architectures import (
    bert,
    convnext,
    encoder_layer,
    gpt2,
    llama,
    lstm,
    mobilenetv3,
    resnet18,
    t5,
    vit,
    whisper,
)
from operators.judging import Case, Outcome, difference, gradients
from torch import nn

# Batch sizes and lengths.
CHANGING_SHAPES = [(3, 13), (2, 19), (5, 33)]


def check_model(architecture, mode, shapes=((3, 16),), dynamic=False, dtype=torch.float32):
    model = architecture.model.to(dtype).train(mode == "training").requires_grad_(mode == "training")
    fast = compiled(architecture.run, dynamic=dynamic)
    for shape in shapes:
        inputs = tuple(x.to(dtype) if x.is_floating_point() else x for x in architecture.inputs(*shape))
        case = ModelCase(lambda *args, state: architecture.run(*args), inputs, model=model)
        with torch.set_grad_enabled(mode == "training"), torch._dynamo.config.patch(allow_rnn=True):
            arguments = case.arguments()
            outputs = fast(*arguments[0])
            assert difference(case, Outcome(outputs, arguments, gradients(outputs, arguments))) is None


@pytest.mark.parametrize("mode", ["inference", "training"])
@pytest.mark.parametrize(
    "make", [bert, gpt2, llama, t5, vit, whisper, resnet18, mobilenetv3, convnext, lstm, encoder_layer]
)
def test_a_model_matches_eager(make, mode):
    check_model(make(), mode)


@pytest.mark.parametrize("make", [bert, gpt2, llama, resnet18])
def test_dynamic_shapes(make):
    check_model(make(), "inference", CHANGING_SHAPES, dynamic=True)


def test_training_with_dynamic_shapes():
    # In float32, the embeddings' gradients cancel so much that eager's own rounding errors decide.
    check_model(bert(), "training", CHANGING_SHAPES, dynamic=True, dtype=torch.float64)


@pytest.mark.parametrize(
    ("make", "mode"), [(bert, "inference"), (llama, "training"), (convnext, "inference")]
)
def test_bfloat16(make, mode):
    check_model(make(), mode, dtype=torch.bfloat16)


@pytest.mark.parametrize("foreach", [False, True])
def test_a_compiled_adam_step(foreach):
    start = [leaf(7, 33), leaf(33), leaf(2, 3, 4, 5)]
    history = [[torch.randn_like(parameter) for parameter in start] for _ in range(3)]

    def trained(wrap):
        parameters = copy.deepcopy(start)
        optimizer = torch.optim.Adam(parameters, lr=0.01, weight_decay=0.1, foreach=foreach)
        step = wrap(optimizer)
        for all_gradients in history:
            for parameter, gradient in zip(parameters, all_gradients, strict=True):
                parameter.grad = gradient
            step()
        return parameters, optimizer.state_dict()["state"]

    def compiled_step(optimizer):
        # PyTorch's wrapper of `step` breaks the graph on purpose, before and after the update.
        fast = torch.compile(optimizer.step, backend="primfuse", options={"fallback": False})

        def step():
            before = primfuse.statistics().graphs_run
            fast()
            assert primfuse.statistics().graphs_run == before + 1

        return step

    torch.testing.assert_close(trained(compiled_step), trained(lambda optimizer: optimizer.step))


def test_distilgpt2_generates_eagers_tokens():
    name = "distilbert/distilgpt2"
    model = transformers.AutoModelForCausalLM.from_pretrained(name)
    prompt = transformers.AutoTokenizer.from_pretrained(name)(
        "A compiler is a program that", return_tensors="pt"
    )
    count = 40
    settings = {"do_sample": False, "use_cache": True, "min_new_tokens": count, "max_new_tokens": count}
    expected = model.generate(**prompt, **settings)

    model.forward = torch.compile(
        model.forward, backend="primfuse", fullgraph=True, options={"fallback": False}
    )
    before = primfuse.statistics()
    assert model.generate(**prompt, **settings).tolist() == expected.tolist()
    after = primfuse.statistics()
    assert after.graphs_run == before.graphs_run + count
    # Each step has a new shape, and most of them share a plan.
    assert after.plans_compiled <= before.plans_compiled + count // 4


def test_resnet18_gives_eagers_top_five():
    model = timm.create_model("hf-hub:timm/resnet18.a1_in1k", pretrained=True).eval()
    # Smooth blobs give clearer classes than noise does.
    pictures = nn.functional.interpolate(torch.randn(2, 3, 14, 14), size=224, mode="bicubic")
    with torch.no_grad():
        assert compiled(model)(pictures).topk(5).indices.tolist() == model(pictures).topk(5).indices.tolist()


def through_data(parameters):
    for parameter in parameters:
        parameter.data.mul_(-2)


def by_replacing_data(parameters):
    for parameter in parameters:
        parameter.data = parameter.data * -2


def through_numpy(parameters):
    for parameter in parameters:
        parameter.detach().numpy()[...] *= -2


def through_a_fused_optimizer(parameters):
    for parameter in parameters:
        parameter.grad = torch.randn_like(parameter)
    torch.optim.Adam(parameters, lr=0.1, fused=True).step()


@pytest.mark.parametrize(
    "change", [through_data, by_replacing_data, through_numpy, through_a_fused_optimizer]
)
def test_a_changed_weight_changes_the_result(change):
    model = nn.Sequential(
        nn.Conv2d(3, 16, 3), nn.BatchNorm2d(16), nn.Flatten(), nn.Linear(16 * 36, 40)
    ).eval()
    fast, x = compiled(model), torch.randn(4, 3, 8, 8)
    with torch.no_grad():
        fast(x)
        plans = primfuse.statistics().plans_compiled
        for parameter in model.parameters():
            parameter.add_(0.01)
            previous = fast(x)
            change([parameter])
            result = fast(x)
            assert not torch.allclose(result, previous)
            assert difference(Case(model, (x,)), Outcome(result, ((x,), {}), [])) is None
    assert primfuse.statistics().plans_compiled == plans


@pytest.mark.parametrize("backward", [False, True])
def test_minilm_with_a_padding_mask_stores_nothing_of_length_squared(backward):
    # The length is such that its square is larger than any activation or weight.
    length = 2048
    config = transformers.BertConfig(
        vocab_size=architectures.VOCABULARY,
        hidden_size=384,
        num_hidden_layers=2,
        num_attention_heads=12,
        intermediate_size=1536,
        max_position_embeddings=length,
        attention_probs_dropout_prob=0,
    )
    model = transformers.BertModel(config, add_pooling_layer=False).train(backward)
    ids, mask = architectures.tokens(1, length), (torch.arange(length) < length - 100).long()[None]
    with torch.set_grad_enabled(backward):
        explanation = primfuse.explain(
            lambda: model(input_ids=ids, attention_mask=mask).last_hidden_state, backward=backward
        )
    kernels = explanation.kernels("forward") + explanation.kernels("backward")
    assert not explanation.fallbacks
    assert max(buffer.elements for kernel in kernels for buffer in kernel.reads + kernel.writes) < length**2
