"""Training as people really do it follows eager's losses."""

import contextlib
import copy
import subprocess
import sys

import architectures
import primfuse
import pytest
import torch
import torch.nn.functional as F
import transformers
from against_eager import compiled, leaf
from torch import nn
from torch.utils.checkpoint import checkpoint


class ClippedGradient(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        context.save_for_backward(x)
        return x.clamp(-1, 1)

    @staticmethod
    def backward(context, gradient):
        return gradient * (1 - context.saved_tensors[0].tanh().square())


@torch.library.custom_op("primfuse_tests::numpy_sine", mutates_args=())
def numpy_sine(x: torch.Tensor) -> torch.Tensor:
    return torch.from_numpy(x.numpy(force=True).copy()).sin()


numpy_sine.register_fake(torch.empty_like)
numpy_sine.register_autograd(
    lambda context, gradient: gradient * context.saved_tensors[0].cos(),
    setup_context=lambda ctx, inputs, output: ctx.save_for_backward(*inputs),
)


def with_a_break(block, x):
    x = block(x)
    return x / max(1.0, x.abs().max().item())


MIDDLES = {
    "plain": lambda block, x: block(x),
    "graph break": with_a_break,
    "checkpoint": lambda block, x: checkpoint(block, x, use_reentrant=False),
    "reentrant checkpoint": lambda block, x: checkpoint(block, x, use_reentrant=True),
    "autograd function": lambda block, x: ClippedGradient.apply(block(x)),
    "custom operator": lambda block, x: numpy_sine(block(x)),
    "cond": lambda block, x: torch.cond(x[0, 0] > 0, torch.sin, torch.cos, (block(x),)),
}


class Network(nn.Module):
    def __init__(self, middle):
        super().__init__()
        self.first, self.last, self.middle = nn.Linear(12, 32), nn.Linear(32, 5), middle
        self.block = nn.Sequential(nn.LayerNorm(32), nn.Linear(32, 32), nn.GELU())

    def forward(self, x, labels):
        return F.cross_entropy(self.last(self.middle(self.block, self.first(x))), labels)


def losses_of(model, run, batches, within=contextlib.nullcontext):
    """It takes a step for every two batches, and then evaluates."""
    optimizer, losses = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9), []
    for number, batch in enumerate(batches):
        with within():
            loss = run(*batch)
        (loss / 4).backward(retain_graph=True)
        (loss / 4).backward()
        losses.append(loss.detach())
        if number % 2:
            optimizer.step()
            optimizer.zero_grad()
            with torch.inference_mode(), within():
                losses.append(run(*batches[0]))
    return torch.stack(losses)


def both_loss_curves(middle, **settings):
    eager = Network(middle)
    ours, before = copy.deepcopy(eager), primfuse.statistics().graphs_run
    # The last batch of an epoch is short.
    batches = [(torch.randn(rows, 12), torch.randint(5, (rows,))) for rows in [16, 16, 7]] * 6
    curve = losses_of(ours, torch.compile(ours, backend="primfuse"), batches, **settings)
    assert primfuse.statistics().graphs_run >= before + 3 * len(batches)
    assert curve[-1] < curve[0] - 0.1
    return curve, losses_of(eager, eager, batches, **settings)


@pytest.mark.parametrize("middle", MIDDLES)
def test_a_loop_follows_eager(middle):
    torch.testing.assert_close(*both_loss_curves(MIDDLES[middle]))


def test_a_loop_under_autocast_follows_eager():
    curves = both_loss_curves(MIDDLES["plain"], within=lambda: torch.autocast("cpu", torch.bfloat16))
    torch.testing.assert_close(*(curve.bfloat16() for curve in curves))


def test_a_hugging_face_trainer_follows_eager(tmp_path):
    start = architectures.gpt2().model
    rows = architectures.tokens(22, 12)

    def losses(model):
        arguments = transformers.TrainingArguments(
            tmp_path,
            use_cpu=True,
            num_train_epochs=3,
            learning_rate=1e-2,
            per_device_train_batch_size=4,
            gradient_accumulation_steps=2,
            activation_checkpointing=True,
            logging_steps=1,
            save_strategy="no",
            report_to=[],
        )
        data = [{"input_ids": row, "labels": row} for row in rows]
        trainer = transformers.Trainer(model, arguments, train_dataset=data)
        trainer.train()
        return torch.tensor([entry["loss"] for entry in trainer.state.log_history if "loss" in entry])

    eager, before = losses(copy.deepcopy(start)), primfuse.statistics()
    start.compile(backend="primfuse")
    ours, after = losses(start), primfuse.statistics()
    assert (
        after.graphs_run >= before.graphs_run + 2 * 18
        and after.fallback_operators == before.fallback_operators
    )
    assert len(ours) == 9 and ours[-1] < ours[0] - 0.3
    torch.testing.assert_close(ours, eager)


@pytest.mark.parametrize(
    "function", [lambda x: x.sin().sum(), lambda x: (x * x).sum(), lambda x: (x @ x).exp().sum()]
)
def test_a_second_order_gradient_is_an_error(function):
    x = leaf(4, 4)
    with pytest.raises(RuntimeError, match="double backward|create_graph"):
        (gradient,) = torch.autograd.grad(compiled(function)(x), x, create_graph=True)
        # The other term alone would give a number, and a wrong one.
        (gradient.square().sum() + x.sum()).backward()


@pytest.mark.parametrize("is_leaf", [True, False])
def test_a_second_order_gradient_is_an_error_if_only_intermediates_are_saved(is_leaf):
    weight, x = torch.randn(3, 3), leaf(2, 3) if is_leaf else leaf(2, 3) * 2
    fast = compiled(lambda x: (x @ weight).tanh().sum())
    (gradient,) = torch.autograd.grad(y := fast(x), x, create_graph=True)
    torch.testing.assert_close(gradient, (1 - (x @ weight).tanh().square()) @ weight.T)
    with pytest.raises(RuntimeError, match="no second-order gradients"):
        torch.autograd.grad(y + gradient.square().sum(), x)
    with pytest.raises(RuntimeError, match="no second-order gradients"):
        torch.autograd.functional.hessian(fast, x)


DISTRIBUTED = """
import sys, torch, primfuse
import torch.distributed as distributed

distributed.init_process_group("gloo")
model, x, y = torch.load(sys.argv[1], weights_only=False)
x, y = (own.chunk(2, dim=1)[distributed.get_rank()] for own in (x, y))

# Dynamo does not start at one of PyTorch's own modules.
class Own(torch.nn.Sequential):
    def forward(self, x):
        return self[0](x)

parallel = torch.nn.parallel.DistributedDataParallel(Own(model), bucket_cap_mb=1)
fast = torch.compile(parallel, backend="primfuse", options={"fallback": False})
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for inputs, targets in zip(x, y):
    optimizer.zero_grad()
    torch.nn.functional.mse_loss(fast(inputs), targets).backward()
    optimizer.step()
torch.save((model.state_dict(), primfuse.statistics().graphs_run), f"{sys.argv[1]}.{distributed.get_rank()}")
distributed.destroy_process_group()
"""


def test_two_processes_train_as_one_does(tmp_path, monkeypatch):
    # It fills more than one bucket, so DDP splits its graph.
    layers = [own for _ in range(3) for own in (nn.Linear(512, 512), nn.GELU())]
    model = nn.Sequential(nn.Linear(12, 512), nn.LayerNorm(512), *layers, nn.Linear(512, 3))
    x, y = torch.randn(8, 16, 12), torch.randn(8, 16, 3)
    torch.save((model, x, y), start := tmp_path / "start")
    (script := tmp_path / "train.py").write_text(DISTRIBUTED)
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--local-addr=127.0.0.1"]
    rendezvous = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0"]
    run = subprocess.run([*torchrun, *rendezvous, script, start], capture_output=True, text=True, timeout=300)
    assert run.returncode == 0, run.stderr

    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for inputs, targets in zip(x, y, strict=True):
        optimizer.zero_grad()
        F.mse_loss(model(inputs), targets).backward()
        optimizer.step()
    for rank in range(2):
        state, graphs_run = torch.load(f"{start}.{rank}")
        assert graphs_run >= 4 * len(x)
        torch.testing.assert_close(state, model.state_dict())
