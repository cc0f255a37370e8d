"""Times exported models under ONNX Runtime, OpenVINO and primfuse, all called from Python on arrays."""

import statistics

import harness
from models import MODELS

CONTENDERS = ["onnxruntime", "openvino", "primfuse_pt2"]

if __name__ == "__main__":
    rows = harness.main([model for model in MODELS if "train" not in model.__name__], __doc__, CONTENDERS)
    times = [[own.seconds for own in row.values()] for row in rows.values()]
    if ratios := [min(peers) / ours for *peers, ours in times if peers]:
        mean = statistics.geometric_mean(ratios)
        print(f"\nAgainst the faster peer: {mean:.2f}x, and at worst {min(ratios):.2f}x.")
