"""An ONNX model as plain nodes and arrays, for reading and rewriting."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import onnx
from onnx import helper, numpy_helper


@dataclass(eq=False)
class Node:
    """One operator, with the names of its input and output tensors. Nodes compare by identity."""

    op: str
    inputs: list[str]
    outputs: list[str]
    attributes: dict[str, Any] = field(default_factory=dict)

    @property
    def output(self) -> str:
        return self.outputs[0]

    def proto(self) -> onnx.NodeProto:
        return helper.make_node(self.op, self.inputs, self.outputs, **self.attributes)


@dataclass
class Graph:
    """An editable ONNX graph.

    Copies share its arrays, so replace an array and never write to it.
    """

    nodes: list[Node]
    constants: dict[str, np.ndarray]
    shell: onnx.ModelProto  # all the rest: inputs, outputs, opset, metadata

    @classmethod
    def read(cls, model: bytes) -> Self:
        """Parse a serialised ONNX model."""
        shell = onnx.load_from_string(model)
        constants = {each.name: numpy_helper.to_array(each) for each in shell.graph.initializer}
        nodes = []
        for node in shell.graph.node:
            attributes = {each.name: helper.get_attribute_value(each) for each in node.attribute}
            nodes.append(Node(node.op_type, list(node.input), list(node.output), attributes))
        for part in ("node", "initializer", "value_info"):
            shell.graph.ClearField(part)
        return cls(nodes, constants, onnx.load_from_string(shell.SerializeToString()))

    def write(self, outputs: list[str] | None = None) -> onnx.ModelProto:
        """Build the ONNX model, without unused constants. `outputs` replaces its output tensors."""
        model = onnx.ModelProto()
        model.CopyFrom(self.shell)
        model.graph.node.extend(node.proto() for node in self.nodes)
        used = self.users()
        for name, values in self.constants.items():
            if name in used:
                model.graph.initializer.append(numpy_helper.from_array(values, name))
        if outputs is not None:
            model.graph.ClearField("output")
            model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in outputs)
        return model

    def copy(self) -> Self:
        """Return a copy whose nodes can be edited freely. The arrays and the shell are shared."""
        nodes = [Node(n.op, [*n.inputs], [*n.outputs], {**n.attributes}) for n in self.nodes]
        return replace(self, nodes=nodes, constants={**self.constants})

    @property
    def input(self) -> str:
        return self.shell.graph.input[0].name

    @property
    def input_shape(self) -> list[int]:
        """The shape of the first input, with 0 for a dynamic axis."""
        return [axis.dim_value for axis in self.shell.graph.input[0].type.tensor_type.shape.dim]

    @property
    def output(self) -> str:
        return self.shell.graph.output[0].name

    @property
    def opset(self) -> int:
        return next(entry.version for entry in self.shell.opset_import if not entry.domain)

    def producers(self) -> dict[str, Node]:
        """Return the node that produces each tensor, by the tensor's name."""
        return {name: node for node in self.nodes for name in node.outputs}

    def users(self) -> defaultdict[str, list[Node]]:
        """Return the nodes that consume each tensor, by the tensor's name."""
        users = defaultdict(list)
        for node in self.nodes:
            for name in node.inputs:
                users[name].append(node)
        return users

    def store(self, name: str, values: Any, dtype: type = np.float32) -> str:
        """Add or replace a constant, and return its name."""
        self.constants[name] = np.asarray(values, dtype)
        return name

    def unshare(self, ops: set[str]) -> None:
        """Give each node of these operator types its own constants. Exporters merge equal ones."""
        uses = Counter(name for node in self.nodes for name in node.inputs)
        for node in self.nodes:
            for at, name in enumerate(node.inputs):
                if node.op in ops and name in self.constants and uses[name] > 1:
                    uses[name] -= 1
                    node.inputs[at] = f"{name}#{uses[name]}"
                    self.constants[node.inputs[at]] = self.constants[name]
