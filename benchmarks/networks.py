"""The models that the benchmarks run, with random weights. Each takes and returns plain tensors."""

import timm
import torch
import transformers
from torch import Tensor, nn

BERT_VOCABULARY = 30522
GPT2_VOCABULARY = 50257


class MiniLM(nn.Module):
    def __init__(self, layers: int = 6, positions: int = 512) -> None:
        super().__init__()
        config = transformers.BertConfig(
            hidden_size=384,
            num_hidden_layers=layers,
            num_attention_heads=12,
            intermediate_size=1536,
            max_position_embeddings=positions,
        )
        self.bert = transformers.BertModel(config, add_pooling_layer=False)

    def forward(self, ids: Tensor, mask: Tensor | None = None) -> Tensor:
        return self.bert(input_ids=ids, attention_mask=mask).last_hidden_state


class DistilGPT2(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.gpt = transformers.GPT2LMHeadModel(transformers.GPT2Config(n_layer=6))

    def forward(self, ids: Tensor) -> Tensor:
        return self.gpt(input_ids=ids, use_cache=False).logits


class SmallGPTLoss(nn.Module):
    VOCABULARY = 4096

    def __init__(self) -> None:
        super().__init__()
        config = transformers.GPT2Config(
            n_layer=4, n_embd=256, n_head=4, vocab_size=self.VOCABULARY, bos_token_id=0, eos_token_id=0
        )
        self.gpt = transformers.GPT2LMHeadModel(config)
        self.gpt.loss_type = "ForCausalLM"

    def forward(self, ids: Tensor) -> Tensor:
        return self.gpt(input_ids=ids, labels=ids, use_cache=False).loss


def classifier(name: str) -> nn.Module:
    """One of timm's, in which every layer shows in the result, as it would after training."""
    model = timm.create_model(name)
    for module in model.modules():
        if isinstance(module, nn.BatchNorm2d):
            # A residual branch starts with a scale of zero, which would hide its convolutions from the check.
            nn.init.uniform_(module.weight, 0.5, 1.0)
    torch.optim.swa_utils.update_bn([torch.randn(2, 3, 224, 224)], model)
    return model


def tokens(batch: int, length: int, vocabulary: int = BERT_VOCABULARY) -> Tensor:
    return torch.randint(vocabulary, (batch, length))
