"""Unix-style stages that tell what a surface is made of."""

import os

__version__ = "0.2.0"

# ONNX Runtime otherwise reports each use to its makers. It reads this once, when it loads.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
