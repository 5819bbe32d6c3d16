"""Running a traced encoder with ONNX Runtime."""

from collections.abc import Mapping

import numpy as np
import onnxruntime

from matcli.threads import thread_count

INPUT = "picture"


class Session:
    """Takes one picture to its vector. Several threads may call it at once."""

    def __init__(
        self, graph: bytes, weights: Mapping[str, np.ndarray], threads: int | None = None, as_inputs: bool = False
    ) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads or thread_count()
        options.log_severity_level = 4
        options.add_session_config_entry("session.force_spinning_stop", "1")
        self._inputs = dict(weights) if as_inputs else {}
        if weights and not as_inputs:
            self._weights = [onnxruntime.OrtValue.ortvalue_from_numpy(array) for array in weights.values()]
            options.add_external_initializers(list(weights), self._weights)
        self._session = onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"])

    def __call__(self, picture: np.ndarray) -> np.ndarray:
        return self._session.run(None, {INPUT: picture[None], **self._inputs})[0][0]
