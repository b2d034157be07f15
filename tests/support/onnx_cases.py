"""The ONNX check that every table case gets."""

import warnings

import numpy as np
import onnx

import graphdef as gd
from graphdef.onnx.exported import export
from graphdef.rules.tables import ONNX_RULES


def exports_of(case, new_graph, add_case):
    """The case on ONNX Runtime: its results by output index, for each way of writing it that is not refused."""
    if ONNX_RULES.find(case.op) is None or case.fails or not case.onnx:
        return
    for view, is_transposed in (
        ("data as shapes", False),
        ("first size unknown", False),
        ("weights", False),
        ("weights", True),
    ):
        graph = new_graph(case)
        node, feeds = add_case(graph, case, view)
        inputs = {name: graph.tensor(name) for name in feeds}
        images = [name for name, array in feeds.items() if array.ndim >= 3][:1] if is_transposed else []
        indices = range(node.num_outputs) if case.outputs is None else case.outputs
        for chosen in dict.fromkeys([tuple(indices), tuple(indices)[:1]]) if images or not is_transposed else ():
            try:
                with warnings.catch_warnings(action="ignore"):
                    exported = export(
                        graph, gd.Signature(inputs, {str(i): node.output(i) for i in chosen}), nchw_inputs=images
                    )
                runtime = exported.runtime(threads=1)
            except gd.UnsupportedError as error:
                # ONNX Runtime lacks some types for some ops. Any other failure to load is a bug in a rule.
                is_plain = all(array.dtype in (np.float32, np.int64) for array, _ in case.arrays)
                assert "cannot load" not in str(error) or not is_plain or "NOT_IMPLEMENTED" in str(error), error
                continue
            if all(port.type.tensor_type.HasField("shape") for port in exported.skeleton.graph.output):
                onnx.checker.check_model(exported.proto(), full_check=True)
            yield {int(key): value for key, value in runtime.run(feeds).items()}
            break
