"""Times whole models under eager PyTorch, Inductor and primfuse. A _train model includes gradients."""

import harness
import torch
from networks import GPT2_VOCABULARY, DistilGPT2, MiniLM, SmallGPTLoss, classifier, tokens
from torch import nn
from workload import Problem


def mlp_batch1() -> Problem:
    layers = (layer for _ in range(4) for layer in (nn.Linear(256, 256), nn.LayerNorm(256), nn.GELU()))
    return Problem(nn.Sequential(*layers).eval(), (torch.randn(1, 256),))


def minilm_16() -> Problem:
    return Problem(MiniLM().eval(), (tokens(1, 16),))


def minilm_8x128() -> Problem:
    return Problem(MiniLM().eval(), (tokens(8, 128),))


def distilgpt2_64() -> Problem:
    return Problem(DistilGPT2().eval(), (tokens(1, 64, GPT2_VOCABULARY),))


def resnet18() -> Problem:
    return Problem(classifier("resnet18").eval(), (torch.randn(1, 3, 224, 224),))


def mobilenetv3() -> Problem:
    return Problem(classifier("mobilenetv3_large_100").eval(), (torch.randn(1, 3, 224, 224),))


def gpt_small_train() -> Problem:
    return Problem(SmallGPTLoss().train(), (tokens(8, 128, SmallGPTLoss.VOCABULARY),))


def resnet18_train() -> Problem:
    return Problem(classifier("resnet18").train(), (torch.randn(16, 3, 64, 64),), has_kinks=True)


MODELS = [
    mlp_batch1,
    minilm_16,
    minilm_8x128,
    distilgpt2_64,
    resnet18,
    mobilenetv3,
    gpt_small_train,
    resnet18_train,
]

if __name__ == "__main__":
    harness.main(MODELS, __doc__)
