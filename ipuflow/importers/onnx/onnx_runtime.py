"""Running a model, or one node of it, with ONNX Runtime."""

from collections.abc import Mapping
from pathlib import Path

import onnx
import onnxruntime

from ipuflow.base.arrays import AnyArray
from ipuflow.importers.common.refusals import UnsupportedError, first_line

# ONNX Runtime refuses a file format newer than it knows, or none, though the operators may all be known to it.
_IR_VERSION = 10
_ONLY_FATAL_MESSAGES = 4


def run_with_onnx_runtime(
    proto: onnx.ModelProto, inputs: Mapping[str, AnyArray], folder: Path | None = None
) -> dict[str, AnyArray]:
    """The outputs, with every node run as it is written. `folder` holds the external data."""
    proto.ir_version = _IR_VERSION
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = _ONLY_FATAL_MESSAGES
    options.intra_op_num_threads = 1  # so that the order of sums does not depend on the machine
    if folder:
        options.add_session_config_entry("session.model_external_initializers_file_folder_path", str(folder))
    try:
        session = onnxruntime.InferenceSession(
            proto.SerializeToString(), options, providers=["CPUExecutionProvider"], enable_fallback=False
        )
        arrays = session.run(None, dict(inputs))
    except Exception as error:  # ONNX Runtime's have no narrower base class
        raise UnsupportedError(first_line(error)) from None
    return {output.name: array for output, array in zip(session.get_outputs(), arrays, strict=True)}
