"""What a model needs in order to be of use in another format."""

from __future__ import annotations

from graphdef.errors import InvalidArgumentError, UnsupportedError
from graphdef.files import StrPath
from graphdef.model.model import Model
from graphdef.model.saving import format_of
from graphdef.model.selection import TensorSpec
from graphdef.model.signatures import DEFAULT_SIGNATURE


def convert(
    model: Model,
    destination: StrPath,
    signature: str | None = None,
    inputs: TensorSpec = None,
    outputs: TensorSpec = None,
) -> Model:
    """The model, or a copy with the signature and the saver that `destination` calls for."""
    kind, is_chosen = format_of(destination), bool(signature or inputs or outputs)
    if is_chosen and kind not in ("saved_model", "metagraph"):
        raise InvalidArgumentError("That format holds no signature; to cut out inputs and outputs, use `extract`")
    becomes_saved_model = kind == "saved_model" and model.format in ("graphdef", "metagraph")
    if not is_chosen and not becomes_saved_model:
        return model
    from graphdef.model.saver import add_missing_saver
    from graphdef.passes.edit import add_signature_to

    model = model.copy()
    if inputs or outputs or not model.signatures:
        add_signature_to(model, signature or DEFAULT_SIGNATURE, None, inputs, outputs)
    elif signature:
        model.signatures[signature]
    add_missing_saver(model)
    return model


def with_constant_weights(model: Model) -> Model:
    """For a GraphDef, which can keep the values of variables only as constants. Tensors keep their names."""
    from graphdef.passes.freeze import freeze_variables
    from graphdef.passes.isolating import inlined

    if len(model.signatures) != 1:
        raise UnsupportedError(
            "A GraphDef can hold weights only as constants of one computation. Choose that with `freeze`, "
            "or keep the whole model as a .meta file or a SavedModel"
        )
    part = inlined(model, None, None, None)
    freeze_variables(part)
    return part.to_model()


def for_destination(model: Model, destination: StrPath) -> Model:
    """The model as it will be written."""
    return (
        with_constant_weights(model) if model.variables is not None and format_of(destination) == "graphdef" else model
    )
