"""Compiles and runs the text of `to_mlir`, with upstream MLIR's tools or with IREE."""

import math
import re
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor

UPSTREAM_PASSES = [
    "one-shot-bufferize{bufferize-function-boundaries allow-return-allocs-from-loops}",
    "convert-linalg-to-loops",
    "expand-strided-metadata",
    "lower-affine",
    "convert-scf-to-cf",
    "convert-math-to-llvm",
    "convert-math-to-libm",
    "arith-expand",
    "finalize-memref-to-llvm",
    "convert-to-llvm",
    "reconcile-unrealized-casts",
]
IREE_FLAGS = [
    "--iree-hal-target-device=local",
    "--iree-hal-local-target-device-backends=llvm-cpu",
    "--iree-llvmcpu-target-cpu=host",
    "--iree-input-demote-f64-to-f32=false",
    # Otherwise IREE 3.14 may run what follows a loop over tensors before the loop.
    "--iree-preprocessing-pass-pipeline=builtin.module(util.func(iree-top-level-scf-to-cfg))",
]
_DTYPES = {
    **{"i1": torch.bool, "i8": torch.int8, "i16": torch.int16, "i32": torch.int32, "i64": torch.int64},
    **{"f16": torch.float16, "bf16": torch.bfloat16, "f32": torch.float32, "f64": torch.float64},
}


class Stopped(RuntimeError):
    """The compiled code failed, as it does at an assertion."""


class Compiled:
    """A function that takes and gives lists of tensors. uint8 comes back as int8, since MLIR has no signs."""

    def __init__(self, text: str) -> None:
        arguments, results = text[: text.index("\n) {")].split("\n) -> (")
        self.arguments: list[tuple[str, str]] = re.findall(r': (tensor<\S*>) loc\("(.*)"\)', arguments)
        """Each one's type and name."""
        self.results: list[tuple[str, str]] = re.findall(r'(tensor<\S*>),? // "(.*)"', results)

    def __call__(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        raise NotImplementedError


def _dims(tensor_type: str) -> list[str]:
    return tensor_type[len("tensor<") : -1].split("x")[:-1]


def _element(tensor_type: str) -> str:
    return tensor_type[len("tensor<") : -1].split("x")[-1]


def _bytes(tensor: Tensor) -> bytes:
    return tensor.detach().resolve_neg().flatten().clone().view(torch.uint8).numpy().tobytes()


def _tensor(data: bytes, tensor_type: str, shape: Sequence[int]) -> Tensor:
    dtype = _DTYPES[_element(tensor_type)]
    if not data:
        return torch.empty(shape, dtype=dtype)
    raw = torch.frombuffer(bytearray(data), dtype=torch.uint8)
    # Only the lowest bit of a stored `i1` is defined.
    return (raw & 1 if dtype is torch.bool else raw).view(dtype).reshape(shape)


def _tool(name: str) -> Path:
    found = shutil.which(f"{name}-22") or shutil.which(name)
    if found is None:
        raise FileNotFoundError(f"{name} is not on the PATH. Debian has it in mlir-22-tools")
    return Path(found).resolve()


class Upstream(Compiled):
    """Each call runs `mlir-runner`, which reads the inputs from a file and writes the results to one."""

    def __init__(self, text: str) -> None:
        super().__init__(text)
        pipeline = f"--pass-pipeline=builtin.module({','.join(UPSTREAM_PASSES)})"
        lowered = subprocess.run(
            [_tool("mlir-opt"), pipeline, "--emit-bytecode"],
            input=(self._driver() + text).encode(),
            capture_output=True,
        )
        if lowered.returncode:
            raise RuntimeError(f"mlir-opt refuses the text: {lowered.stderr.decode()[:2000]}")
        self._lowered = lowered.stdout

    def _driver(self) -> str:
        """Each tensor travels as its sizes, in int64, and then its elements."""
        lines = ["%in = arith.constant 0 : i32", "%out = arith.constant 2 : i32"]
        lines += [f"%c{number} = arith.constant {number} : index" for number in range(65)]

        def transfer(call: str, buffer: str, memref: str, factors: Sequence[str]) -> None:
            lines.append(f"{buffer}.n0 = arith.constant 1 : index")
            for n, factor in enumerate(factors):
                lines.append(f"{buffer}.n{n + 1} = arith.muli {buffer}.n{n}, {factor} : index")
            lines.append(f"{buffer}.p = memref.extract_aligned_pointer_as_index {buffer} : {memref} -> index")
            operands = f"%{'in' if call == 'read' else 'out'}, {buffer}.p, {buffer}.n{len(factors)}"
            lines.append(f"func.call @{call}({operands}) : (i32, index, index) -> index")

        def move(call: str, name: str, tensor_type: str) -> str:
            dims, memref = _dims(tensor_type), tensor_type.replace("tensor", "memref")
            sizes = [f"{name}.s{dim}" for dim in range(len(dims))]
            for dim, size in enumerate(sizes):
                lines.append(f"{size}.b = memref.alloc() : memref<index>")
                if call == "write":
                    lines.append(f"{size} = tensor.dim {name}, %c{dim} : {tensor_type}")
                    lines.append(f"memref.store {size}, {size}.b[] : memref<index>")
                transfer(call, f"{size}.b", "memref<index>", ["%c8"])
                if call == "read":
                    lines.append(f"{size} = memref.load {size}.b[] : memref<index>")
            dynamic = ", ".join(size for size, dim in zip(sizes, dims, strict=True) if dim == "?")
            lines.append(f"{name}.b = memref.alloc({dynamic}) : {memref}")
            if call == "write":
                destination = f"in restrict writable {name}.b : ({tensor_type}, {memref}) -> ()"
                lines.append(f"bufferization.materialize_in_destination {name} {destination}")
            transfer(call, f"{name}.b", memref, [*sizes, f"%c{_DTYPES[_element(tensor_type)].itemsize}"])
            return f"{name}.b restrict writable : {memref} to {tensor_type}"

        arguments, results = ([own for own, _ in ports] for ports in (self.arguments, self.results))
        for number, own in enumerate(arguments):
            buffer = move("read", f"%a{number}", own)
            lines.append(f"%a{number} = bufferization.to_tensor {buffer}")
        given = ", ".join(f"%a{number}" for number in range(len(arguments)))
        taken = ", ".join(f"%r{number}" for number in range(len(results))) + " = " * bool(results)
        lines.append(f"{taken}func.call @main({given}) : ({', '.join(arguments)}) -> ({', '.join(results)})")
        for number, own in enumerate(results):
            move("write", f"%r{number}", own)
        declared = [f"func.func private @{call}(i32, index, index) -> index" for call in ("read", "write")]
        return "\n".join([*declared, "func.func @drive() {", *lines, "return", "}", ""])

    def __call__(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        runner = _tool("mlir-runner")
        library = next(runner.parents[1].glob("lib/libmlir_c_runner_utils.*"))
        with tempfile.TemporaryDirectory() as folder:
            code, given, taken = (Path(folder, name) for name in ("code", "inputs", "results"))
            code.write_bytes(self._lowered)
            given.write_bytes(
                b"".join(_bytes(torch.tensor(own.shape).long()) + _bytes(own) for own in inputs)
            )
            # An assertion prints its message and aborts, which would lose a buffered line.
            command = ["stdbuf", "-oL", str(runner), str(code), "-e=drive", "--entry-point-result=void"]
            with given.open("rb") as source, taken.open("wb") as sink:
                done = subprocess.run(
                    [*command, f"--shared-libs={library}"], stdin=source, stdout=subprocess.PIPE, stderr=sink
                )
            if done.returncode:
                message = done.stdout.decode(errors="replace").strip()
                raise Stopped(message) if message else RuntimeError(taken.read_text(errors="replace")[:2000])
            results = []
            with taken.open("rb") as data:
                for own, _ in self.results:
                    shape = [int.from_bytes(data.read(8), "little") for _ in _dims(own)]
                    length = math.prod(shape) * _DTYPES[_element(own)].itemsize
                    results.append(_tensor(data.read(length), own, shape))
            return results


class Iree(Compiled):
    def __init__(self, text: str) -> None:
        from iree import compiler, runtime  # type: ignore[import-untyped, unused-ignore]

        super().__init__(text)
        self._runtime, self._device = runtime, runtime.get_device("local-sync")
        binary = compiler.compile_str(text, input_type="none", extra_args=IREE_FLAGS)
        instance = runtime.VmInstance()
        module = runtime.VmModule.copy_buffer(instance, binary)
        self._context = runtime.VmContext(
            instance, [runtime.create_hal_module(instance, self._device), module]
        )
        self._main = module.lookup_function("main")

    def __call__(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        runtime, device = self._runtime, self._device
        given, taken = runtime.VmVariantList(len(inputs)), runtime.VmVariantList(len(self.results))
        kinds = {"i1": "BOOL_8", "bf16": "BFLOAT_16"}
        for tensor, (own, _) in zip(inputs, self.arguments, strict=True):
            element = _element(own)
            kind = kinds.get(element, f"{'INT' if element[0] == 'i' else 'FLOAT'}_{element[1:]}")
            buffer = device.allocator.allocate_buffer_copy(
                runtime.MemoryType.DEVICE_LOCAL, runtime.BufferUsage.DEFAULT, device, _bytes(tensor) or b"\0"
            )
            given.push_ref(
                runtime.HalBufferView(buffer, list(tensor.shape), int(getattr(runtime.HalElementType, kind)))
            )
        try:
            self._context.invoke(self._main, given, taken)
        except (RuntimeError, ValueError) as error:
            raise Stopped(str(error)) from None
        results = []
        for number, (own, _) in enumerate(self.results):
            view = taken.get_as_object(number, runtime.HalBufferView)
            length = math.prod(view.shape) * _DTYPES[_element(own)].itemsize
            data = (
                view.map().asarray([length], torch.empty(0, dtype=torch.uint8).numpy().dtype).tobytes()
                if length
                else b""
            )
            results.append(_tensor(data, own, view.shape))
        return results
