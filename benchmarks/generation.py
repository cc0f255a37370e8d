"""Times greedy generation with distilgpt2 and its KV cache, in which every step has a new shape."""

import time
from statistics import median

import contender
import harness
import primfuse
import torch
from networks import GPT2_VOCABULARY, DistilGPT2, tokens
from report import markdown
from torch import Tensor
from workload import Function

PROMPT_LENGTH = 16
NEW_TOKENS = 100
# Dynamo traces at lengths below the prompt's, so that all timed lengths are new.
TRACING_PROMPT_LENGTH = 4
TRACING_TOKENS = 3

_model: torch.nn.Module
_decode: Function
_prompt: Tensor


def _generate(prompt: Tensor, count: int) -> tuple[float, Tensor]:
    """The mean seconds for a token, and each step's logits. Eager reads the prompt, which is not timed."""
    output = _model(input_ids=prompt, use_cache=True)
    logits = []
    start = time.perf_counter()
    for _ in range(count):
        token = output.logits[:, -1:].argmax(-1)
        output = _decode(input_ids=token, cache=output.cache, use_cache=True)
        logits.append(output.logits)
    return (time.perf_counter() - start) / count, torch.cat(logits, 1)


def trace(name: str) -> None:
    global _model, _decode, _prompt
    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    _model, _prompt = DistilGPT2().gpt.eval(), tokens(1, PROMPT_LENGTH, GPT2_VOCABULARY)
    _decode = contender.compiled(_model, name, dynamic=True)
    _generate(_prompt[:, :TRACING_PROMPT_LENGTH], TRACING_TOKENS)
    torch.compiler.set_stance("fail_on_recompile")


def generate(name: str) -> float:
    """The mean seconds for a token. Each step's logits are checked against one eager pass over the text."""
    before = primfuse.statistics().graphs_run
    seconds, logits = _generate(_prompt, NEW_TOKENS)
    if name == "primfuse" and primfuse.statistics().graphs_run < before + NEW_TOKENS:
        raise RuntimeError("primfuse did not run every step")
    first = _model(input_ids=_prompt).logits[:, -1:].argmax(-1)
    text = torch.cat([_prompt, first, logits[:, :-1].argmax(-1)], 1)
    torch.testing.assert_close(logits, _model(input_ids=text).logits[:, PROMPT_LENGTH:])
    return seconds


def main() -> None:
    args = harness.argument_parser(__doc__, names=()).parse_args()
    with harness.started(args.contenders, args.inductor_cache) as processes:
        for name, process in processes.items():
            process.submit(trace, name).result()
        passes: dict[str, list[float]] = {name: [] for name in processes}
        for _ in range(1 + harness.ROUNDS):
            for name, seconds in passes.items():
                time.sleep(harness.PAUSE_SECONDS)
                seconds.append(processes[name].submit(generate, name).result())

    times = {name: [first, median(later)] for name, (first, *later) in passes.items()}
    *peers, subject = times
    columns = [[f"{NEW_TOKENS} tokens", "First time through the lengths", "Again"]]
    columns += [[f"{name}, ms per token", *(f"{1000 * own:.2f}" for own in times[name])] for name in times]
    for peer in peers:
        ratios = (theirs / ours for theirs, ours in zip(times[peer], times[subject], strict=True))
        columns.append([f"vs {peer}", *(f"{ratio:.2f}x" for ratio in ratios)])
    harness.print_machine()
    print(f"Dynamo's tracing is not included. Above 1x, {subject} is faster.\n\n{markdown(columns)}")


if __name__ == "__main__":
    main()
