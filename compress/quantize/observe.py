"""Reading a graph's inner tensors, one batch at a time, so that memory stays flat."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import onnx

from compress.export.runtime import open_session
from compress.parallel import cores

Feed = dict[str, np.ndarray]


def observe(model: onnx.ModelProto, names: Sequence[str], feeds: Iterable[Feed]) -> Iterator[Feed]:
    exposed = onnx.ModelProto()
    exposed.CopyFrom(model)
    exposed.graph.ClearField("output")
    exposed.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    session = open_session(exposed.SerializeToString(), cores())
    for feed in feeds:
        yield dict(zip(names, session.run(None, feed), strict=True))
