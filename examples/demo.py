"""Compiles a sentence embedder with primfuse, and compares it with eager in inference and training."""

import copy
import statistics
import time
import zlib
from collections.abc import Callable

import primfuse
import torch
import torch.nn.functional as F
import transformers
from torch import Tensor, nn

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
QUESTIONS = [
    "How do I make my model run faster?",
    "What should I cook tonight?",
    "Will it rain tomorrow?",
    "Where can I see the northern lights?",
]
ANSWERS = [
    "A compiler speeds it up by fusing operators into a few loops.",
    "Lentil soup makes a quick dinner.",
    "The forecast promises showers in the morning.",
    "The aurora is often visible from Norway in winter.",
]
TIMED_CALLS = 10
TRAINING_STEPS = 5

Batch = tuple[Tensor, Tensor]
"""Token ids, and a mask that is 0 at padding."""


class Embedder(nn.Module):
    """The mean of a sentence's token vectors, at unit length."""

    def __init__(self, encoder: nn.Module) -> None:
        super().__init__()
        self.encoder = encoder

    def forward(self, ids: Tensor, mask: Tensor) -> Tensor:
        tokens = self.encoder(input_ids=ids, attention_mask=mask).last_hidden_state
        return F.normalize((tokens * mask[..., None]).sum(1), dim=-1)


def load(sentences: list[str]) -> tuple[Embedder, Batch]:
    try:
        tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
        encoder = transformers.AutoModel.from_pretrained(MODEL)
    except OSError as error:
        print(f"Could not download {MODEL}: {str(error).splitlines()[0]}")
        print("Using its architecture with random weights, so the matches below mean nothing.")
        return untrained(sentences)
    print(f"Loaded {MODEL}.")
    batch = tokenizer(sentences, padding=True, return_tensors="pt")
    return Embedder(encoder), (batch["input_ids"], batch["attention_mask"])


def untrained(sentences: list[str]) -> tuple[Embedder, Batch]:
    config = transformers.BertConfig(
        hidden_size=384, num_hidden_layers=6, num_attention_heads=12, intermediate_size=1536
    )

    def word_ids(sentence: str) -> Tensor:
        return torch.tensor(
            [1 + zlib.crc32(word) % (config.vocab_size - 1) for word in sentence.encode().split()]
        )

    ids = nn.utils.rnn.pad_sequence([word_ids(sentence) for sentence in sentences], batch_first=True)
    return Embedder(transformers.BertModel(config)), (ids, (ids != 0).long())


def timed(action: Callable[[], Tensor], calls: int) -> tuple[list[Tensor], str]:
    """The result of each call, and the timings in words."""
    results, seconds = [], []
    for _ in range(calls):
        start = time.perf_counter()
        results.append(action())
        seconds.append(time.perf_counter() - start)
    return (
        results,
        f"{1000 * statistics.median(seconds[1:]):.1f} ms a call, after a first call of {seconds[0]:.2f} s",
    )


def similarities(embeddings: Tensor) -> Tensor:
    questions, answers = embeddings.chunk(2)
    return questions @ answers.T


def embed(name: str, model: Callable[..., Tensor], batch: Batch) -> Tensor:
    with torch.no_grad():
        embeddings, timings = timed(lambda: model(*batch), TIMED_CALLS)
    print(f"  {name:9} {timings}")
    return embeddings[-1]


def train(name: str, model: nn.Module, batch: Batch) -> Tensor:
    """Pulls each question toward its answer, and returns the loss of each step."""
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)

    def step() -> Tensor:
        optimizer.zero_grad()
        loss = F.cross_entropy(5 * similarities(model(*batch)), torch.arange(len(QUESTIONS)))
        loss.backward()
        optimizer.step()
        return loss.detach()

    losses, timings = timed(step, TRAINING_STEPS)
    print(f"  {name:9} {timings}; losses {', '.join(f'{loss:.5f}' for loss in losses)}")
    return torch.stack(losses)


def main() -> None:
    torch.manual_seed(0)
    eager, batch = load(QUESTIONS + ANSWERS)
    # Dropout stays off in training too: primfuse's random numbers are not eager's.
    eager.eval()
    compiled = copy.deepcopy(eager)
    compiled.compile(backend="primfuse", fullgraph=True, options={"fallback": False})

    print(f"\nEmbedding {len(batch[0])} sentences")
    expected, found = embed("eager", eager, batch), embed("primfuse", compiled, batch)
    print(f"  Largest difference from eager: {(found - expected).abs().max():.1e}\n")
    for question, scores in zip(QUESTIONS, similarities(found), strict=True):
        print(f"  {question}\n    {ANSWERS[scores.argmax()]} (similarity {scores.max():.2f})")

    print(f"\nTraining for {TRAINING_STEPS} steps")
    expected, found = train("eager", eager, batch), train("primfuse", compiled, batch)
    pairs = zip(eager.parameters(), compiled.parameters(), strict=True)
    drift = max((theirs - ours).abs().max().item() for theirs, ours in pairs)
    gap = (found - expected).abs().max()
    print(f"  Largest difference from eager: {gap:.1e} in a loss, {drift:.1e} in a weight")

    totals = primfuse.statistics()
    print(f"\nprimfuse generated {totals.kernels_generated} kernels in {totals.compile_seconds:.2f} s.")
    print("The rest of a first call is PyTorch's tracing.")
    print("Fallback was off, so primfuse compiled every operator of the model.")


if __name__ == "__main__":
    main()
