"""Contenders that run an exported model on NumPy's arrays. Their first result includes the export."""

import importlib
import os
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import primfuse
import torch
from workload import Function

Call = Callable[[], Any]


def _primfuse(program: torch.export.ExportedProgram, arrays: list[Any], folder: Path) -> Call:
    torch.export.save(program, folder / "model.pt2")
    loaded = primfuse.load(folder / "model.pt2", threads=torch.get_num_threads())
    return lambda: loaded(*arrays)


def _as_onnx(program: torch.export.ExportedProgram, folder: Path) -> str:
    torch.onnx.export(program, f=folder / "model.onnx", verbose=False)
    return str(folder / "model.onnx")


def _onnxruntime(program: torch.export.ExportedProgram, arrays: list[Any], folder: Path) -> Call:
    runtime = importlib.import_module("onnxruntime")
    options = runtime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    session = runtime.InferenceSession(_as_onnx(program, folder), options, ["CPUExecutionProvider"])
    feeds = {own.name: array for own, array in zip(session.get_inputs(), arrays, strict=True)}
    return lambda: session.run(None, feeds)[0]


def _openvino(program: torch.export.ExportedProgram, arrays: list[Any], folder: Path) -> Call:
    settings = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": torch.get_num_threads()}
    model = (
        importlib.import_module("openvino").Core().compile_model(_as_onnx(program, folder), "CPU", settings)
    )
    request = model.create_infer_request()
    return lambda: request.infer(arrays, share_inputs=True, share_outputs=True)[0]


LOADERS = {"onnxruntime": _onnxruntime, "openvino": _openvino, "primfuse_pt2": _primfuse}


def exported(model: Function, runtime: str) -> Function:
    """It always runs on the arguments of its first call."""
    # Both peers would otherwise report their use.
    os.environ.update(ORT_DISABLE_TELEMETRY="1", CI="true")
    call: Call | None = None

    def run(*args: torch.Tensor) -> Any:
        nonlocal call
        if call is None:
            with tempfile.TemporaryDirectory() as folder:
                program = torch.export.export(model, args)
                call = LOADERS[runtime](program, [arg.numpy() for arg in args], Path(folder))
        return call()

    return run
