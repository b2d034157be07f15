"""A function's body as a graph, and back.

A FunctionDef spells a tensor `arg` or `node:output:index`, by the name of the op's output. A graph counts slots.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

from graphdef.errors import InvalidArgumentError, UnsupportedError, quoted
from graphdef.ir import kinds, reading, writing
from graphdef.ir.edge import Edge
from graphdef.ir.graph import Graph
from graphdef.ir.listeners import Listener
from graphdef.ir.node import Node
from graphdef.proto import AttrValue, FunctionDef, Message, NodeDef, OpDef, binary
from graphdef.schema import attributes
from graphdef.schema.signature import OpSchema, Side

if TYPE_CHECKING:
    from graphdef.ir.function import Function

RESULT_SUFFIX = "_RetVal"


class Body(Listener):
    def __init__(self, function: Function, proto: FunctionDef, bound: Mapping[str, AttrValue] | None = None) -> None:
        self.graph = graph = Graph(function.library.ops)
        graph.library, graph.function = function.library, function
        self.listen_to(graph)
        self._proto = proto
        self._is_instance = bound is not None
        self._by_index: dict[str, tuple[int, list[Node]]] = {}
        self._declared: dict[Node, Message] = {}  # the ArgDef behind each argument and result
        self.opaque_outputs: dict[Node, list[str]] = {}
        """The outputs of unknown ops, numbered as they were first seen. Their true slots cannot be known."""

        schema = OpSchema(proto.signature)
        ports = schema.ports(bound or {name: AttrValue(placeholder=name) for name in schema.attrs})
        if ports.inputs is None or ports.outputs is None:
            raise _needs_instantiation()
        with reading.paused_collector():
            self._decode(proto, bound, ports.inputs, ports.outputs)
        self.control_results = {name: graph[node] for name, node in sorted(proto.control_ret.items())}
        self._seen_control_results = dict(self.control_results)
        self._edits = -graph.revision
        self._first_arguments = self._argument_types()

    def by_index(self, op: str) -> list[Node]:
        if self._by_index.get(op, (None,))[0] != self.graph.revision:
            nodes = [node for node in self.graph.op_nodes() if node._op == op]
            self._by_index[op] = self.graph.revision, sorted(nodes, key=lambda node: node.attrs.get("index", 0))
        return self._by_index[op][1]

    @property
    def revision(self) -> int:
        if self.control_results != self._seen_control_results:
            self._seen_control_results = dict(self.control_results)
            self._edits += 1
        return self.graph.revision + self._edits

    # As a listener of its graph

    def referenced(self) -> list[Node]:
        return list(self.control_results.values())

    def removed(self, node: Node) -> None:
        for name in [name for name, result in self.control_results.items() if result is node]:
            del self.control_results[name]

    # Decoding

    def _decode(self, proto: FunctionDef, bound: Mapping[str, AttrValue] | None, inputs: Side, outputs: Side) -> None:
        graph = self.graph
        protos = [_substituted(node, bound) if bound else node for node in proto.node_def]
        taken = {node.name for node in protos}

        def boundary(op: str, declared: Message, side: Side, suffix: str) -> list[NodeDef]:
            made = []
            for position, slot in enumerate(side.spans[declared.name]):
                name = declared.name + (f"_{position}" if declared.number_attr or declared.type_list_attr else "")
                while name + suffix in taken:
                    name += "_"
                taken.add(name + suffix)
                dtype = side.dtypes[slot]
                typed = AttrValue(type=dtype.base.enum) if dtype.is_known else AttrValue(placeholder=declared.type_attr)
                made.append(NodeDef(name=name + suffix, op=op, attr={"T": typed, "index": AttrValue(i=slot)}))
            return made

        self._arguments: dict[str, list[Node]] = {}
        for index, declared in enumerate(proto.signature.input_arg):
            made = boundary(kinds.ARGUMENT, declared, inputs, "")
            for argument in made if index in proto.arg_attr else ():
                for name, value in proto.arg_attr[index].attr.items():
                    if name not in argument.attr:
                        argument.attr[name].CopyFrom(value)
            self._arguments[declared.name] = reading.add_nodes(graph, made)
            self._declared |= dict.fromkeys(self._arguments[declared.name], declared)
        nodes = reading.add_nodes(graph, protos)
        wiring = {node: [name for text in node._proto.input for name in self._resolve(text)] for node in nodes}
        for declared in proto.signature.output_arg:
            results = reading.add_nodes(graph, boundary(kinds.RESULT, declared, outputs, RESULT_SUFFIX))
            sources = self._resolve(proto.ret[declared.name]) if declared.name in proto.ret else []
            wiring |= {node: sources[position : position + 1] for position, node in enumerate(results)}
            self._declared |= dict.fromkeys(results, declared)
        reading.wire(graph, wiring, wiring.values())
        for node in wiring:
            node._rewired = True  # its NodeDef spells inputs as no graph does

    def _resolve(self, text: str) -> list[str]:
        """The tensors that a reference stands for, as a graph spells them. One that names nothing stays as it is."""
        if text in self._arguments:
            return [node._name for node in self._arguments[text]]
        name, _, rest = text.partition(":")
        output, _, position = rest.partition(":")
        if name in self._arguments and output.isdecimal():
            return [node._name for node in self._arguments[name][int(output[:9]) :][:1]] or [f"{text}:"]
        node = self.graph.find(name)
        if node is None or not output:
            return [text]
        side = node.ports.outputs
        if side is None:
            if node.ports.placeholders:
                raise _needs_instantiation()
            seen = self.opaque_outputs.setdefault(node, [])
            if rest not in seen:
                seen.append(rest)
            return [f"{name}:{seen.index(rest)}"]
        slots = side.spans.get(output)
        if slots is not None and not position:
            return [f"{name}:{slot}" for slot in slots]
        if slots is not None and position.isdecimal() and int(position[:9]) < len(slots):
            return [f"{name}:{slots[int(position)]}"]
        return [text]

    # Encoding

    def schema(self) -> OpSchema:
        return OpSchema(self._signature())

    def _argument_types(self) -> list[tuple[Node, bytes]]:
        return [(node, node._proto.attr["T"].SerializeToString()) for node in self.by_index(kinds.ARGUMENT)]

    def _signature(self) -> OpDef:
        signature: OpDef = binary.clone(self._proto.signature)
        for field in ("input_arg", "output_arg", "control_output", *(["attr"] if self._is_instance else [])):
            signature.ClearField(field)
        for op, args in ((kinds.ARGUMENT, signature.input_arg), (kinds.RESULT, signature.output_arg)):
            for node in self.by_index(op):
                typed, arg = node.attrs.stored["T"], args.add()
                declared = self._declared.get(node)
                if declared is not None and (declared.type, declared.type_attr) == (typed.type, typed.placeholder):
                    arg.CopyFrom(declared)
                    arg.ClearField("number_attr")
                arg.name, arg.type, arg.type_attr = node.name.removesuffix(RESULT_SUFFIX), typed.type, typed.placeholder
                if op == kinds.ARGUMENT:
                    arg.name = node.name
        signature.control_output.extend(self.control_results)
        signature.is_stateful = signature.is_stateful or any(map(self._is_stateful, self.graph.op_nodes()))
        return signature

    def _is_stateful(self, node: Node) -> bool:
        if node.op in (kinds.ARGUMENT, kinds.RESULT):
            return False
        if function := self.graph.library.find(node.op):
            return bool(function._definition.signature.is_stateful)
        return node.op not in self.graph.ops or self.graph.ops[node.op].is_stateful

    def encode(self) -> FunctionDef:
        proto = binary.clone(self._proto)
        for field in ("node_def", "ret", "control_ret", "arg_attr"):
            proto.ClearField(field)
        proto.signature.CopyFrom(self._signature())
        if self._is_instance or self._argument_types() != self._first_arguments:
            proto.ClearField("resource_arg_unique_id")
            proto.attr.pop("_input_shapes", None)

        for index, node in enumerate(self._boundary(kinds.ARGUMENT)):
            for name, value in node.attrs.stored.items():
                if name not in ("T", "index"):
                    proto.arg_attr[index].attr[name].CopyFrom(value)
        for node in self.graph.op_nodes():
            if node.op not in (kinds.ARGUMENT, kinds.RESULT):
                writing.check_finished(node)
                proto.node_def.append(writing.node_proto(node, writing.input_list(node, self._spell)))
        for node, arg in zip(self._boundary(kinds.RESULT), proto.signature.output_arg):
            writing.check_finished(node)
            source, *waits_for = writing.input_list(node, self._spell) or [""]
            if waits_for:  # a result has no NodeDef to hold control inputs
                gate = proto.node_def.add(name=self.graph.unique_name(f"{node.name}/gate"), op="Identity")
                gate.input.extend([source, *waits_for])
                gate.attr["T"].CopyFrom(node.attrs.stored["T"])
                source = f"{gate.name}:output:0"
            if source:
                proto.ret[arg.name] = source
        for name, node in self.control_results.items():
            self.graph.check_node(node)
            proto.control_ret[name] = node.name
        return proto

    def _boundary(self, op: str) -> list[Node]:
        nodes = self.by_index(op)
        if [node.attrs.get("index") for node in nodes] != list(range(len(nodes))):
            raise InvalidArgumentError(f"the 'index' attributes of its {op} nodes must count 0, 1, 2 and so on")
        return nodes

    def _spell(self, edge: Edge) -> str:
        src, slot = edge.src, edge.src_output
        if src.op == kinds.ARGUMENT:
            return src.name
        if slot < len(self.opaque_outputs.get(src, ())):
            return f"{src.name}:{self.opaque_outputs[src][slot]}"
        for name, slots in src.ports.outputs.spans.items() if src.ports.outputs else ():
            if slot in slots:
                return f"{src.name}:{name}:{slot - slots.start}"
        raise InvalidArgumentError(f"cannot name output {slot} of {src}; register the op {quoted(src.op)} first")


def _needs_instantiation() -> UnsupportedError:
    return UnsupportedError("the number of its tensors depends on its attributes; call instantiate() to set them")


def _substituted(node: NodeDef, bound: Mapping[str, AttrValue]) -> NodeDef:
    node = binary.clone(node)
    values = list(node.attr.values())
    values += [item for value in values for func in attributes.functions_in(value) for item in func.attr.values()]
    for value in values:
        if value.placeholder in bound:
            value.CopyFrom(bound[value.placeholder])
    return node
