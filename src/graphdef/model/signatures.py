"""Signatures: the named computations of a model."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, MutableMapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from graphdef.errors import InvalidArgumentError, MissingKeyError, listed, located, quoted
from graphdef.ir import kinds
from graphdef.ir.names import parse_input
from graphdef.ir.output import Output
from graphdef.ir.placeholders import declared_shape, recorded_shape
from graphdef.proto import SignatureDef, TensorInfo, binary
from graphdef.shapes import UNKNOWN, Shape

if TYPE_CHECKING:
    from graphdef.model.meta_graph import MetaGraph

DEFAULT_SIGNATURE = "serving_default"
PREDICT = "tensorflow/serving/predict"
_SPARSE_PARTS = ("indices", "values", "dense_shape")
_INTERNAL_PREFIX = "__saved_model_"  # the init op and the train op pose as signatures


@dataclass(frozen=True)
class Signature:
    """The inputs and outputs of one computation, by key. Those of a model's signature can be assigned and deleted."""

    inputs: MutableMapping[str, Output] = field(default_factory=dict)
    outputs: MutableMapping[str, Output] = field(default_factory=dict)
    method_name: str = PREDICT

    def names(self) -> dict[str, dict[str, str]]:
        """`inputs` and `outputs`, with tensor names for tensors."""
        sides = {"inputs": self.inputs, "outputs": self.outputs}
        return {side: {key: tensor.name for key, tensor in tensors.items()} for side, tensors in sides.items()}


def is_public(name: str) -> bool:
    return not name.startswith(_INTERNAL_PREFIX)


def known_shape(tensor: Output) -> Shape:
    """The shape that the file itself states for a tensor, with no inference."""
    node = tensor.node
    if node.op in kinds.PLACEHOLDER or node.op == "PlaceholderWithDefault":
        return declared_shape(node)
    return recorded_shape(tensor)


def tensor_info(tensor: Output) -> TensorInfo:
    return TensorInfo(name=tensor.name, dtype=tensor.dtype.base.enum, tensor_shape=known_shape(tensor).to_proto())


def components(key: str, info: TensorInfo) -> dict[str, str]:
    """The tensor names behind a key. A sparse or ragged tensor has several, with keys such as `x.values`."""
    if info.HasField("coo_sparse"):
        return {f"{key}.{part}": getattr(info.coo_sparse, f"{part}_tensor_name") for part in _SPARSE_PARTS}
    if info.HasField("composite_tensor"):
        parts_of = (components(f"{key}.{i}", part) for i, part in enumerate(info.composite_tensor.components))
        return {part_key: name for part in parts_of for part_key, name in part.items()}
    return {key: info.name}


def _name_components(info: TensorInfo, names: Iterator[str]) -> None:
    """In the order of `components`."""
    if info.HasField("coo_sparse"):
        for part in _SPARSE_PARTS:
            setattr(info.coo_sparse, f"{part}_tensor_name", next(names))
    elif info.HasField("composite_tensor"):
        for component in info.composite_tensor.components:
            _name_components(component, names)
    else:
        info.name = next(names)


class Tensors(MutableMapping[str, Output]):
    """One side of a SignatureDef, looked up in the graph on each use."""

    def __init__(self, meta: MetaGraph, signature: str, side: str) -> None:
        self._meta, self._signature, self._side = meta, signature, side

    def _infos(self, for_edit: bool = False) -> Any:
        signatures = (self._meta.edit() if for_edit else self._meta.proto).signature_def
        if self._signature not in signatures:
            raise MissingKeyError(f"Signature {quoted(self._signature)} is no longer in the model")
        return getattr(signatures[self._signature], self._side)

    def tensor_names(self) -> dict[str, str]:
        """What the file says, even where the graph has no such tensor."""
        infos = self._infos()
        return {part: name for key in sorted(infos) for part, name in components(key, infos[key]).items()}

    def stored_keys(self) -> list[str]:
        """The keys as the file has them, with one for all parts of a sparse or ragged tensor."""
        return sorted(self._infos())

    def shape(self, key: str) -> Shape:
        """The shape that the signature states. Old files state none, which means any shape."""
        infos = self._infos()
        is_stated = key in infos and infos[key].HasField("tensor_shape")
        return Shape.from_proto(infos[key].tensor_shape) if is_stated else UNKNOWN

    def known_shapes(self) -> dict[str, Shape]:
        return {
            key: shape
            for key, info in self._infos().items()
            if info.name and (shape := self.shape(key)).rank is not None
        }

    def state_shape(self, key: str, shape: Shape) -> None:
        self._infos(for_edit=True)[key].tensor_shape.CopyFrom(shape.to_proto())

    def _missing(self, key: str) -> MissingKeyError:
        return MissingKeyError(
            f"Signature {quoted(self._signature)} has no {self._side[:-1]} {quoted(key)}; it has {listed(self)}"
        )

    def __getitem__(self, key: str) -> Output:
        infos = self._infos()
        name = infos[key].name if key in infos and infos[key].name else self.tensor_names().get(key)
        if name is None:
            raise self._missing(key)
        with located(f"{self._side[:-1]} {quoted(key)} of signature {quoted(self._signature)}"):
            return self._meta.graph.tensor(name)

    def __setitem__(self, key: str, tensor: Output | str) -> None:
        self._infos(for_edit=True)[key].CopyFrom(tensor_info(self._meta.graph.tensor(tensor)))

    def __delitem__(self, key: str) -> None:
        if key not in self._infos():
            raise self._missing(key)
        del self._infos(for_edit=True)[key]

    def rename(self, key: str, new_key: str) -> None:
        """Give a tensor another key. What the signature says of its type and shape is kept."""
        if key not in self._infos():
            raise self._missing(key)
        if new_key != key:
            if new_key in self._infos() or not new_key:
                raise InvalidArgumentError(f"Signature {quoted(self._signature)} cannot take the key {quoted(new_key)}")
            infos = self._infos(for_edit=True)
            infos[new_key].CopyFrom(binary.clone(infos[key]))
            del infos[key]
            defaults = self._meta.edit().signature_def[self._signature].defaults
            if self._side == "inputs" and key in defaults:
                defaults[new_key].CopyFrom(binary.clone(defaults[key]))
                del defaults[key]
            self._meta.note_rename(self._signature, self._side, key, new_key)

    def __contains__(self, key: object) -> bool:
        return key in self.tensor_names()

    def __iter__(self) -> Iterator[str]:
        return iter(self.tensor_names())

    def __len__(self) -> int:
        return len(self.tensor_names())

    def __repr__(self) -> str:
        return repr(self.tensor_names())


class Signatures(MutableMapping[str, Signature]):
    """A model's signatures by name."""

    def __init__(self, meta: MetaGraph) -> None:
        self._meta = meta

    def __getitem__(self, name: str) -> Signature:
        if name not in self:
            raise MissingKeyError(f"There is no signature {quoted(name)}; the model has {listed(self)}")
        method_name = self._meta.proto.signature_def[name].method_name
        return Signature(Tensors(self._meta, name, "inputs"), Tensors(self._meta, name, "outputs"), method_name)

    def __setitem__(self, name: str, signature: Signature) -> None:
        self.assign(name, signature, self.templates_for(signature, name))

    def templates_for(self, signature: Signature, first: str | None = None) -> list[SignatureDef]:
        """The stored signatures, each cut down to the tensors that `signature` has under the same keys."""
        graph, stored = self._meta.graph, self._meta.proto.signature_def
        sides = {"inputs": signature.inputs, "outputs": signature.outputs}
        given = {(side, key, graph.tensor(tensor).name) for side in sides for key, tensor in sides[side].items()}
        templates = [binary.clone(stored[other]) for other in sorted(self, key=lambda other: other != first)]
        for template in templates:
            for side in sides:
                for key, info in list(getattr(template, side).items()):
                    parts = {
                        (side, part, "{}:{}".format(*parse_input(text))) for part, text in components(key, info).items()
                    }
                    if not parts <= given:
                        del getattr(template, side)[key]
        return templates

    def assign(self, name: str, signature: Signature, templates: Iterable[SignatureDef]) -> None:
        """Keys that the templates have too keep what they say: defaults, and which tensors make up a composite one."""
        if not name or not is_public(name):
            raise InvalidArgumentError(f"{quoted(name)} cannot name a signature")
        proto, templates = SignatureDef(method_name=signature.method_name), list(templates)
        for side, tensors in (("inputs", signature.inputs), ("outputs", signature.outputs)):
            infos, left = getattr(proto, side), {key: self._meta.graph.tensor(t) for key, t in tensors.items()}
            for key, info in (item for template in templates for item in getattr(template, side).items()):
                parts = components(key, info)
                if key not in parts and key not in tensors and parts and parts.keys() <= left.keys():
                    infos[key].CopyFrom(info)
                    _name_components(infos[key], (left.pop(part).name for part in parts))
            for key, tensor in left.items():
                infos[key].CopyFrom(tensor_info(tensor))
        for template in reversed(templates):
            for key in set(template.defaults) & set(template.inputs) & set(proto.inputs):
                proto.defaults[key].CopyFrom(template.defaults[key])
        self._meta.edit().signature_def[name].CopyFrom(proto)

    def __delitem__(self, name: str) -> None:
        self[name]
        del self._meta.edit().signature_def[name]

    def rename(self, name: str, new_name: str) -> None:
        self[name]
        if new_name != name:
            if new_name in self:
                raise InvalidArgumentError(f"There is a signature {quoted(new_name)} already")
            self[new_name] = Signature()
            signatures = self._meta.edit().signature_def
            signatures[new_name].CopyFrom(binary.clone(signatures[name]))
            del signatures[name]
            self._meta.note_rename(name, None, name, new_name)

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and is_public(name) and name in self._meta.proto.signature_def

    def __iter__(self) -> Iterator[str]:
        return iter(sorted(name for name in self._meta.proto.signature_def if name in self))

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __repr__(self) -> str:
        return f"<Signatures: {listed(self)}>"
