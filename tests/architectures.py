"""Small configurations of well-known models, with random weights and no dropout."""

import dataclasses
from collections.abc import Callable

import timm
import torch
import transformers
from torch import nn

VOCABULARY = 97


@dataclasses.dataclass
class Architecture:
    model: nn.Module
    run: Callable
    """Takes the model and the inputs, and gives tensors."""
    inputs: Callable
    """Takes a batch size and a length."""


def tokens(batch, length):
    return torch.randint(VOCABULARY, (batch, length))


def padded_tokens(batch, length):
    """Tokens and their mask. Each row is shorter than the one before."""
    kept = torch.arange(length) < length - 3 * torch.arange(batch)[:, None]
    return tokens(batch, length), kept.long()


def images(batch, length):
    return (torch.randn(batch, 3, 4 * length, 4 * length),)


def bert():
    config = transformers.BertConfig(
        vocab_size=VOCABULARY,
        hidden_size=48,
        num_hidden_layers=2,
        num_attention_heads=4,
        intermediate_size=80,
        max_position_embeddings=40,
        hidden_dropout_prob=0,
        attention_probs_dropout_prob=0,
    )

    def run(model, ids, mask):
        outputs = model(input_ids=ids, attention_mask=mask)
        return outputs.last_hidden_state, outputs.pooler_output

    return Architecture(transformers.BertModel(config), run, padded_tokens)


def _language_model(model, ids, mask=None):
    outputs = model(input_ids=ids, attention_mask=mask, labels=ids, use_cache=False)
    # The loss is always float32, but is no more precise than the logits.
    return outputs.logits, outputs.loss.to(outputs.logits.dtype)


def gpt2():
    config = transformers.GPT2Config(
        vocab_size=VOCABULARY, n_embd=48, n_layer=2, n_head=4, n_positions=40, bos_token_id=0, eos_token_id=0
    )
    config.resid_pdrop = config.embd_pdrop = config.attn_pdrop = 0.0
    model = transformers.GPT2LMHeadModel(config)
    # Guessing this would log a warning, which breaks the graph.
    model.loss_type = "ForCausalLM"
    return Architecture(model, _language_model, lambda batch, length: (tokens(batch, length),))


def llama():
    config = transformers.LlamaConfig(
        vocab_size=VOCABULARY,
        hidden_size=48,
        intermediate_size=80,
        num_hidden_layers=2,
        num_attention_heads=6,
        num_key_value_heads=2,
    )
    model = transformers.LlamaForCausalLM(config)
    return Architecture(model, _language_model, lambda batch, length: (tokens(batch, length),))


def t5():
    config = transformers.T5Config(
        vocab_size=VOCABULARY, d_model=32, d_kv=8, d_ff=56, num_layers=1, num_heads=4, dropout_rate=0.0
    )

    def run(model, ids, mask, targets):
        return model(input_ids=ids, attention_mask=mask, decoder_input_ids=targets, use_cache=False).logits

    def inputs(batch, length):
        return *padded_tokens(batch, length), tokens(batch, length - 5)

    return Architecture(transformers.T5ForConditionalGeneration(config), run, inputs)


def vit():
    config = transformers.ViTConfig(
        hidden_size=48, num_hidden_layers=2, num_attention_heads=4, intermediate_size=80, image_size=32
    )
    config.patch_size = 8
    return Architecture(
        transformers.ViTForImageClassification(config),
        lambda model, pixels: model(pixel_values=pixels).logits,
        lambda batch, length: images(batch, 8),
    )


def whisper():
    sides = {"layers": 1, "attention_heads": 4, "ffn_dim": 56}
    config = transformers.WhisperConfig(
        vocab_size=VOCABULARY,
        num_mel_bins=10,
        d_model=32,
        max_source_positions=25,
        max_target_positions=40,
        **{f"{side}_{name}": value for side in ("encoder", "decoder") for name, value in sides.items()},
        **{f"{name}_token_id": 1 for name in ("pad", "bos", "eos", "decoder_start")},
    )

    def run(model, features, ids):
        return model(input_features=features, decoder_input_ids=ids, use_cache=False).logits

    def inputs(batch, length):
        return torch.randn(batch, 10, 50), tokens(batch, length)

    return Architecture(transformers.WhisperForConditionalGeneration(config), run, inputs)


def _called(model, *inputs):
    return model(*inputs)


def _classifier(name, **settings):
    model = timm.create_model(name, num_classes=10, **settings)
    for module in model.modules():
        if isinstance(module, nn.BatchNorm2d):
            # A residual branch starts with a scale of zero, which would hide its convolutions.
            nn.init.uniform_(module.weight, 0.5, 1.0)
    torch.optim.swa_utils.update_bn([images(4, 16)], model)
    return Architecture(model, _called, images)


def resnet18():
    return _classifier("resnet18", channels=(64, 24, 32, 40))


def mobilenetv3():
    return _classifier("mobilenetv3_small_050")


def convnext():
    return _classifier("convnext_atto", depths=(1, 1, 2, 1), dims=(16, 24, 32, 40), ls_init_value=0.5)


def lstm():
    model = nn.LSTM(12, 20, num_layers=2, batch_first=True, bidirectional=True)
    return Architecture(model, _called, lambda batch, length: (torch.randn(batch, length // 3, 12),))


def encoder_layer():
    def run(model, x, mask):
        return model(x, src_key_padding_mask=mask == 0)

    def inputs(batch, length):
        return torch.randn(batch, length, 32), padded_tokens(batch, length)[1]

    return Architecture(nn.TransformerEncoderLayer(32, 4, 56, dropout=0.0, batch_first=True), run, inputs)
