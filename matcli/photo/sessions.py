"""Running a traced encoder with ONNX Runtime."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import numpy as np

from matcli.errors import InputError, first_line
from matcli.threads import thread_count

INPUT = "picture"  # The name of a traced graph's first input.
REGIONS = "regions"  # That of a probe's second, which is regions x `GRID` x `GRID` weights.
GRID = 14
WHOLE_PICTURE = np.full((1, GRID, GRID), 1 / GRID**2, np.float32)
_FATAL_ONLY = 4  # ONNX Runtime's log level. Its errors arrive as exceptions anyway.


class DamagedGraph(InputError):
    """A traced network that cannot be loaded or run."""

    def __init__(self, cause: BaseException) -> None:
        super().__init__(f"the model's network is damaged ({first_line(cause)}); copy or train the model again")


class Session:
    """A loaded ONNX graph that takes one picture to its vector. Several threads may call it at once.

    Args:
        graph: The serialised graph.
        weights: The weights that it refers to by name and does not hold.
        threads: The number of threads that work on one picture. The default is all of the job's.
        as_inputs: Whether the graph takes the weights as inputs, as `quick` does, or as external initialisers.
    """

    def __init__(
        self, graph: bytes, weights: Mapping[str, np.ndarray], threads: int | None = None, as_inputs: bool = False
    ) -> None:
        # ONNX Runtime otherwise reports each use to its makers. It reads this once, when it loads.
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads or thread_count()
        options.log_severity_level = _FATAL_ONLY
        options.add_session_config_entry("session.force_spinning_stop", "1")
        self._inputs = dict(weights) if as_inputs else {}
        with _runtime_errors():
            if weights and not as_inputs:
                # The runtime does not own these values, so they must live as long as the session.
                self._weights = [onnxruntime.OrtValue.ortvalue_from_numpy(array) for array in weights.values()]
                options.add_external_initializers(list(weights), self._weights)
            # Its fallback would print to standard output, and then try the same CPU again.
            self._session = onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"], enable_fallback=0)
        self._takes_regions = REGIONS in [entry.name for entry in self._session.get_inputs()[:2]]

    def __call__(self, picture: np.ndarray, regions: np.ndarray | None = None) -> np.ndarray:
        """Return the vector of a float32 picture of the shape `EncoderSpec.input_shape`, or regions x features."""
        vectors = self.outputs(picture, regions)[0][0]
        return vectors[0] if self._takes_regions and regions is None else vectors

    def outputs(self, picture: np.ndarray, regions: np.ndarray | None = None) -> list[np.ndarray]:
        """Return every output of the graph for one picture, each with a batch axis."""
        inputs = {INPUT: picture[None], **self._inputs}
        if self._takes_regions:
            inputs[REGIONS] = WHOLE_PICTURE if regions is None else regions
        with _runtime_errors():
            return self._session.run(None, inputs)


@contextmanager
def _runtime_errors() -> Iterator[None]:
    """Turn ONNX Runtime's errors into MemoryError or DamagedGraph."""
    try:
        yield
    except Exception as error:  # ONNX Runtime's errors share no base class but this.
        if isinstance(error, MemoryError) or "bad_alloc" in str(error) or "Failed to allocate" in str(error):
            raise MemoryError from error
        raise DamagedGraph(error) from error
