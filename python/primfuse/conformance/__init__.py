"""Holds a `torch.compile` backend to eager PyTorch on every entry of `op_db`.

Run it as `python -m primfuse.conformance`. `checks` makes cases of the `entries`, `trial` runs them through
`compiling`, and `judge` compares each outcome with eager's. `sweep` spreads that work over processes.
"""
