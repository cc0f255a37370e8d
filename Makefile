# Every target sets up what it needs in .venv. The machine needs only Rust, Python and make.
PYTHON ?= python3
VENV := $(CURDIR)/.venv
BIN := .venv/bin
READY := .venv/.ready

# Builds take turns, since each one replaces the extension module.
LOCKED := $(BIN)/python -c 'import fcntl, subprocess, sys; lock = open(".venv/.lock", "w"); fcntl.flock(lock, fcntl.LOCK_EX); sys.exit(subprocess.call(sys.argv[1:]))'
DEVELOP := VIRTUAL_ENV="$(VENV)" CARGO_INCREMENTAL=1 $(LOCKED) $(BIN)/maturin develop --release --target-dir target

# The last digits depend on the instruction set, so all x86 processors use the same one. The tests of generated code take each.
# Tracing with symbolic sizes asks SymPy the same questions again and again.
JUDGED := ATEN_CPU_CAPABILITY=avx2 MKL_ENABLE_INSTRUCTIONS=AVX2 ONEDNN_MAX_CPU_ISA=AVX2 SYMPY_CACHE_SIZE=100000
JUDGED += $(if $(filter x86_64,$(shell uname -m)),PRIMFUSE_ISA=avx2)
CONFORMANCE := $(JUDGED) $(BIN)/python -m primfuse.conformance
EXPORTED := --backend pt2 --dtypes float32 --checks values dynamic random
MLIR := --backend mlir --dtypes float32 --checks values dynamic

.PHONY: demo test test-upstream-mlir test-emulated test-large random-programs conformance bench lint build

demo: build
	$(BIN)/python examples/demo.py

test: build
	cargo test --workspace
	$(JUDGED) OMP_WAIT_POLICY=passive $(BIN)/pytest --numprocesses auto --dist loadfile
	$(CONFORMANCE) --cases 4 --share 1/32
	$(CONFORMANCE) $(EXPORTED) --cases 4 --share 1/16

# This needs mlir-opt and mlir-runner 22, as in Debian's mlir-22-tools.
test-upstream-mlir: build
	$(JUDGED) MLIR_TOOL=mlir $(BIN)/pytest --numprocesses auto tests/mlir
	$(CONFORMANCE) $(MLIR) --cases 4 --share 1/16

# This needs qemu-user, a cross compiler for the linking, and Rust's library for aarch64. See docs/processors.md.
ARM := --package primfuse-cpu --target aarch64-unknown-linux-gnu
ARM_CARGO ?= cargo
test-emulated: export CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER = aarch64-linux-gnu-gcc
test-emulated: export CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_RUNNER = qemu-aarch64 -L /usr/aarch64-linux-gnu
test-emulated:
	CARGO_TARGET_X86_64_UNKNOWN_LINUX_GNU_RUNNER='qemu-x86_64 -cpu Nehalem' cargo test --workspace --test program calling
	$(ARM_CARGO) clippy $(ARM) --all-targets -- --deny warnings
	$(ARM_CARGO) test $(ARM) --test generated -- $(ARGS)

# Tensors and files of many gigabytes, and installing from git.
test-large: build
	$(JUDGED) $(BIN)/pytest -m large

random-programs: build
	$(JUDGED) PYTHONPATH=tests $(BIN)/python -m random_programs $(ARGS)

conformance: build
	$(CONFORMANCE) --json target/conformance.json --page docs/coverage.md $(ARGS)
	$(CONFORMANCE) $(EXPORTED) --json target/exported.json --page docs/coverage-exported.md $(ARGS)
	$(CONFORMANCE) $(MLIR) --json target/mlir.json --page docs/coverage-mlir.md $(ARGS)

bench: build
	@$(DEVELOP) --extras bench
	cargo build --release --bin primfuse
	$(BIN)/python benchmarks/fusion.py
	$(BIN)/python benchmarks/models.py
	$(BIN)/python benchmarks/exported.py
	$(BIN)/python benchmarks/startup.py
	$(BIN)/python benchmarks/matmul.py
	$(BIN)/python benchmarks/scaling.py
	$(BIN)/python benchmarks/generation.py
	$(BIN)/python benchmarks/memory.py
	$(BIN)/python benchmarks/alternation.py
	$(BIN)/python benchmarks/breadth.py

lint: $(READY)
	cargo fmt --all --check
	cargo clippy --workspace --all-targets -- --deny warnings
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy

build: $(READY)
	@$(DEVELOP) --skip-install

$(READY): pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --disable-pip-version-check 'maturin>=1.10,<2'
	@$(DEVELOP) --extras dev,conformance
	touch $@

$(BIN)/python:
	$(PYTHON) -m venv .venv
