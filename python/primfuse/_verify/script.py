"""Writes a script that shows a mismatch by itself."""

import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import fx
from torch.fx import Node
from torch.utils._pytree import tree_map_only

from primfuse import _fx
from primfuse._torch_host import memory_of
from primfuse._verify import eager

_SCRIPT = '''"""primfuse and eager PyTorch {version} differ on this function."""

import math
import operator
from math import inf, nan
from pathlib import Path

import torch
from torch import device

torch.set_default_dtype({dtype})
{function}

def arguments():
    return torch.load(Path(__file__).with_name("arguments.pt"))


fast = torch.compile(forward, backend="primfuse", fullgraph=True, options={{"fallback": False}})
torch.testing.assert_close(fast(None, *arguments()), forward(None, *arguments()), equal_nan=True)
'''


def write(nodes: Sequence[Node], outputs: Sequence[Node], values: Mapping[Node, Any]) -> Path:
    """Whatever else the nodes use is saved beside the script, in a new private folder."""
    graph, members = fx.Graph(), set(nodes)
    inputs = {own: None for node in nodes for own in node.all_input_nodes if own not in members}
    copied = {own: graph.placeholder(own.name) for own in inputs}
    for node in nodes:
        copied[node] = graph.call_function(_fx.target_of(node), *eager.arguments(node, copied))
    graph.output([copied[own] for own in outputs])
    function = graph.python_code("self").src.strip()
    path = Path(tempfile.mkdtemp(prefix="primfuse-mismatch-"), "reproduce.py")
    torch.save(
        tree_map_only(torch.Tensor, _alone, [values[own] for own in inputs]), path.with_name("arguments.pt")
    )
    text = _SCRIPT.format(
        version=torch.__version__, dtype=torch.get_default_dtype(), function=f"\n\n{function}\n"
    )
    path.write_text(text, encoding="utf-8")
    return path


def _alone(x: torch.Tensor) -> torch.Tensor:
    """A copy with the same strides, and nothing else of the storage."""
    memory = torch.zeros_like(memory_of(x))
    memory[torch.arange(len(memory)).as_strided(x.shape, x.stride())] = x
    return memory.as_strided(x.shape, x.stride())
