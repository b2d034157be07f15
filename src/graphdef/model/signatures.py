"""Signatures: the named computations of a model."""

from __future__ import annotations

from collections.abc import Iterator, MutableMapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from graphdef.errors import InvalidArgumentError, MissingKeyError, listed, located, quoted
from graphdef.ir import kinds
from graphdef.ir.output import Output
from graphdef.ir.placeholders import declared_shape, recorded_shape
from graphdef.proto import SignatureDef, TensorInfo, binary
from graphdef.shapes import UNKNOWN, Shape

if TYPE_CHECKING:
    from graphdef.model.meta_graph import MetaGraph

DEFAULT_SIGNATURE = "serving_default"
PREDICT = "tensorflow/serving/predict"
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
        parts = ("indices", "values", "dense_shape")
        return {f"{key}.{part}": getattr(info.coo_sparse, f"{part}_tensor_name") for part in parts}
    if info.HasField("composite_tensor"):
        parts_of = (components(f"{key}.{i}", part) for i, part in enumerate(info.composite_tensor.components))
        return {part_key: name for part in parts_of for part_key, name in part.items()}
    return {key: info.name}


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
        if not name or name.startswith(_INTERNAL_PREFIX):
            raise InvalidArgumentError(f"{quoted(name)} cannot name a signature")
        proto = SignatureDef(method_name=signature.method_name)
        for infos, tensors in ((proto.inputs, signature.inputs), (proto.outputs, signature.outputs)):
            for key, tensor in tensors.items():
                tensor = self._meta.graph.tensor(tensor)
                infos[key].CopyFrom(tensor_info(tensor))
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

    def __contains__(self, name: object) -> bool:
        is_public = isinstance(name, str) and not name.startswith(_INTERNAL_PREFIX)
        return is_public and name in self._meta.proto.signature_def

    def __iter__(self) -> Iterator[str]:
        return iter(sorted(name for name in self._meta.proto.signature_def if name in self))

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __repr__(self) -> str:
        return f"<Signatures: {listed(self)}>"
