"""An ONNX model as plain nodes and arrays, for reading and rewriting."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import onnx
from onnx import helper, numpy_helper


@dataclass(eq=False)
class Node:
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
    """Arrays are replaced and never written to, so copies share them."""

    nodes: list[Node]
    constants: dict[str, np.ndarray]
    shell: onnx.ModelProto  # all the rest: inputs, outputs, opset, metadata

    @classmethod
    def read(cls, model: bytes) -> Self:
        shell = onnx.load_from_string(model)
        constants = {each.name: numpy_helper.to_array(each) for each in shell.graph.initializer}
        nodes = [
            Node(
                node.op_type,
                list(node.input),
                list(node.output),
                {each.name: helper.get_attribute_value(each) for each in node.attribute},
            )
            for node in shell.graph.node
        ]
        for part in ("node", "initializer", "value_info"):
            shell.graph.ClearField(part)
        return cls(nodes, constants, onnx.load_from_string(shell.SerializeToString()))

    def write(self, outputs: list[str] | None = None) -> onnx.ModelProto:
        """With `outputs`, the model gives those tensors in place of its own."""
        model = onnx.ModelProto()
        model.CopyFrom(self.shell)
        model.graph.node.extend(node.proto() for node in self.nodes)
        used = self.users()
        model.graph.initializer.extend(
            numpy_helper.from_array(values, name)
            for name, values in self.constants.items()
            if name in used
        )
        if outputs is not None:
            model.graph.ClearField("output")
            model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in outputs)
        return model

    def copy(self) -> Self:
        nodes = [
            Node(node.op, [*node.inputs], [*node.outputs], {**node.attributes})
            for node in self.nodes
        ]
        return replace(self, nodes=nodes, constants={**self.constants})

    @property
    def input(self) -> str:
        return self.shell.graph.input[0].name

    @property
    def input_shape(self) -> list[int]:
        """0 stands for a size that is free."""
        return [axis.dim_value for axis in self.shell.graph.input[0].type.tensor_type.shape.dim]

    @property
    def output(self) -> str:
        return self.shell.graph.output[0].name

    @property
    def opset(self) -> int:
        return next(entry.version for entry in self.shell.opset_import if not entry.domain)

    def makers(self) -> dict[str, Node]:
        return {name: node for node in self.nodes for name in node.outputs}

    def users(self) -> defaultdict[str, list[Node]]:
        users = defaultdict(list)
        for node in self.nodes:
            for name in node.inputs:
                users[name].append(node)
        return users

    def store(self, name: str, values: Any, dtype: type = np.float32) -> str:
        self.constants[name] = np.asarray(values, dtype)
        return name

    def unshare(self, ops: set[str]) -> None:
        """Give each of these operators its own constants: exporters merge equal ones."""
        uses = Counter(name for node in self.nodes for name in node.inputs)
        for node, at, name in self._constant_operands(ops):
            if uses[name] > 1:
                uses[name] -= 1
                node.inputs[at] = f"{name}#{uses[name]}"
                self.constants[node.inputs[at]] = self.constants[name]

    def _constant_operands(self, ops: set[str]) -> Iterator[tuple[Node, int, str]]:
        for node in self.nodes:
            for at, name in enumerate(node.inputs):
                if node.op in ops and name in self.constants:
                    yield node, at, name
