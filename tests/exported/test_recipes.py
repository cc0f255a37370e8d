"""Runs docs/exporting.md with real weights, and then the Rust example on what it wrote."""

import contextlib
import re
import subprocess
import types
from pathlib import Path

import pytest
import torch

ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="module")
def page(tmp_path_factory):
    names = {"folder": tmp_path_factory.mktemp("recipes")}
    with contextlib.chdir(names["folder"]):
        for block in re.findall(
            r"```python\n(.*?)```", (ROOT / "docs" / "exporting.md").read_text(), re.DOTALL
        ):
            exec(block, names)
    return types.SimpleNamespace(**names)


def test_the_encoder(page):
    expected = page.encoder(torch.tensor(page.batch.input_ids), torch.tensor(page.batch.attention_mask))
    torch.testing.assert_close(torch.tensor(page.embeddings), expected)


def test_the_image_model(page):
    assert page.top_five.tolist() == page.resnet(torch.tensor(page.pixels))[0].topk(5).indices.tolist()


def test_both_decoders(page):
    expected = page.gpt.generate(torch.tensor([page.prompt]), max_new_tokens=8, do_sample=False)
    assert page.tokens == page.generated == expected[0].tolist()


def test_the_rust_example(page):
    subprocess.run(["cargo", "build", "--quiet", "--workspace", "--examples"], cwd=ROOT, check=True)
    sentences = ["A cat sleeps.", "Stocks fell.", "A kitten naps."]
    command = [ROOT / "target" / "debug" / "examples" / "embed", "encoder.pt2", "tokenizer.json", *sentences]
    lines = [
        line.split(" ", 1)
        for line in subprocess.check_output(command, cwd=page.folder, text=True).splitlines()
    ]
    assert [sentence for _, sentence in lines] == ["A kitten naps.", "Stocks fell."]
    assert [float(cosine) for cosine, _ in lines] == pytest.approx(
        page.embeddings[1:] @ page.embeddings[0], abs=1e-4
    )
