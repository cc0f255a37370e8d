"""Whole models, exported with a dynamic batch and length."""

import architectures
import pytest
from against_eager import ModelCase
from operators.judging import Outcome, difference
from primfuse.conformance.exporting import as_exported
from saving import Calling, either_form, loaded
from torch.export import Dim

TEXT, PADDED, BATCH = [2], [2, 2], [1]
# For each input, how many of its first dims vary.
FAMILIES = {
    "bert": PADDED,
    "gpt2": TEXT,
    "llama": TEXT,
    "t5": [2, 2, 2],
    "vit": BATCH,
    "whisper": [1, 2],
    "resnet18": BATCH,
    "mobilenetv3": BATCH,
    "convnext": BATCH,
    "lstm": BATCH,
    "encoder_layer": PADDED,
}


@either_form
@pytest.mark.parametrize("name", FAMILIES)
def test_a_family_matches_eager_at_several_shapes(name, decomposed):
    family = getattr(architectures, name)()
    if name == "gpt2" and decomposed:
        # PyTorch fails to decompose its fused attention.
        family.model.set_attn_implementation("eager")
    model = Calling(lambda self, *inputs: family.run(self.model, *inputs), model=family.model).eval()
    varying = FAMILIES[name]
    batch, lengths = (
        Dim("batch", max=64),
        [Dim("length", max=40), Dim("length", max=40), Dim("targets", max=40)],
    )
    dims = tuple(
        dict(enumerate([batch, length][:count])) for count, length in zip(varying, lengths, strict=False)
    )
    shapes = [(3, 16), (1, 16), (5, 16)] if varying == BATCH else [(3, 16), (1, 7), (2, 37), (4, 19)]
    program = loaded(model, *family.inputs(*shapes[0]), dynamic_shapes=(dims,), decomposed=decomposed)
    for shape in shapes:
        inputs = family.inputs(*shape)
        case = ModelCase(lambda own, *args, state: own(*args), inputs, model=model.requires_grad_(False))
        assert difference(as_exported(case), Outcome(program(*inputs), case.arguments(), [])) is None
