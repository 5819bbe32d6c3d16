"""Unix-style stages that tell what a surface is made of."""

import os

__version__ = "0.3.0"

# ONNX Runtime otherwise reports each use to its makers. It reads this once, when it loads.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
# On a busy machine, a thread that spins for long keeps the one that it waits for from running.
os.environ.setdefault("GOMP_SPINCOUNT", "3000")
