"""Models that still parse but make no sense, and every job that could be asked of one."""

import shutil
from contextlib import suppress
from functools import partial

import graphdef as gd
from graphdef.comparison.sample_inputs import NoSample, candidate_feeds
from graphdef.formats.tensorflow import detect, saved_model
from graphdef.reports.info import format_info
from graphdef.reports.show import show

_NUMBERS = [0, 1, -1, 2, 3, 7, -2, 20, 21, 101, 255, 2**31 - 1, -(2**31), 2**40, 2**63 - 1]
_TEXTS = ["", "^", ":", "a:99", "a:-1", "x\n\x1b[1m", "../x", "_SOURCE", "Merge", "Enter", "NoOp", "While", "T", "NCHW"]


def _fields(message):
    """Each field that is set, at any depth, with its message."""
    pending = [message]
    while pending:
        for field, value in (owner := pending.pop()).ListFields():
            yield owner, field
            if hasattr(value, "keys"):
                pending += [value[key] for key in sorted(value) if hasattr(value[key], "ListFields")]
            elif field.message_type:
                pending += [value] if hasattr(value, "ListFields") else value


def _changed(old, others, choose):
    if isinstance(old, bool):
        return not old
    if isinstance(old, float):
        return choose.choice([0, -1, 1e38, float("nan")])
    if isinstance(old, int):
        return choose.choice([*_NUMBERS, old + 1, old - 1])
    borrowed = choose.choice(others)
    choices = [borrowed, borrowed, borrowed, old[:-1], choose.choice(_TEXTS), f"^{borrowed}", f"{borrowed}:1"]
    text = choose.choice(choices)
    return text.encode() if isinstance(old, bytes) and isinstance(text, str) else text


def _damage(owner, field, peers, choose):
    """`peers` are the messages that have the same field, whose values make likelier mistakes than random ones."""
    value, other = getattr(owner, field.name), getattr(choose.choice(peers), field.name)
    if choose.random() < 0.15:
        owner.ClearField(field.name)
    elif hasattr(value, "keys"):
        key, other_key = choose.choice(sorted(value)), choose.choice(sorted(other))
        if choose.random() < 0.4 or not hasattr(value[key], "CopyFrom"):
            del value[key]
        else:
            value[choose.choice([key, other_key])].ParseFromString(other[other_key].SerializeToString())
    elif hasattr(value, "ListFields"):
        value.ParseFromString(other.SerializeToString())
    elif not hasattr(value, "append"):
        setattr(owner, field.name, _changed(value, [other], choose))
    elif (action := choose.randrange(4)) == 0:
        del value[choose.randrange(len(value))]
    elif action == 1 or field.message_type:
        value.append(choose.choice(other))
    else:
        value[index] = _changed(value[index := choose.randrange(len(value))], other, choose)


def _damage_bytes(file, choose):
    data = bytearray(file.read_bytes())
    for _ in range(choose.randint(1, 3)):
        start = choose.randint(0, len(data))
        data[start : start + choose.choice([1, 1, 1, 8, len(data)])] = choose.randbytes(choose.choice([0, 1, 1, 1]))
    file.write_bytes(data)


def damaged_copy(model, folder, choose):
    """A copy of a model file or folder, with a few fields of its message, or a few bytes of any file, changed."""
    if model.is_dir():
        file = saved_model.message_file(copy := shutil.copytree(model, folder / "model", copy_function=shutil.copyfile))
    else:
        for companion in model.parent.glob(f"{model.stem}.*"):
            if companion.is_file():
                shutil.copyfile(companion, folder / companion.name)
        file = copy = folder / model.name
    if choose.random() < 0.2:
        _damage_bytes(choose.choice(sorted(path for path in folder.rglob("*") if path.is_file())), choose)
        return copy
    message = detect.parse_model(file.read_bytes())[0]
    for _ in range(choose.choice([1, 2, 4, 8])):
        owners = {}
        for owner, field in (fields := list(_fields(message))):
            owners.setdefault(field, []).append(owner)
        if fields:  # by kind as often as by count, or the rare fields would never be hit
            field = choose.choice(list(owners)) if choose.random() < 0.5 else choose.choice(fields)[1]
            with suppress(ValueError, TypeError):  # a value that the field cannot hold
                _damage(choose.choice(owners[field]), field, owners[field], choose)
    file.write_bytes(message.SerializeToString())
    return copy


def _run(model):
    frozen = gd.freeze(model)
    (ends,) = frozen.signatures.values()
    with suppress(NoSample, StopIteration):
        gd.Session(frozen).run_signature(next(candidate_feeds(frozen, ends)), time_limit=2)


def _differentiate(model):
    (ends,) = gd.freeze(model).signatures.values()
    gd.gradients(list(ends.outputs.values())[:1], [x for x in ends.inputs.values() if x.dtype.is_floating])


def _resize(model, path):
    inputs = {tensor["name"]: tensor["shape"] for tensor in gd.info(model)["inputs"] if tensor["shape"]}
    shapes = {name: [3, *shape[1:]] for name, shape in inputs.items()}
    gd.edit(model, input_shapes=shapes, clear_devices=True, strip_default_attrs=True).save(path)


def _rename(model, path):
    for node in list((copy := model.copy()).graph)[::7]:
        node.name = copy.graph.new_name("renamed")
    copy.save(path)
    gd.diff(model, path)


def failures(path, folder, caught=Exception):
    """Each job that ends in anything but a result or a GraphError, with what it raised."""
    jobs = {
        "load": lambda model: None,
        "info": lambda model: format_info(gd.info(model)),
        "flops": partial(gd.info, flops=True),
        "check": gd.check,
        "audit": gd.audit,
        "show": lambda model: (show(model), str(model.graph.library)),
        "draw": gd.draw,
        "shapes": lambda model: gd.infer_shapes(model.graph).record(),
        "save": lambda model: [model.save(folder / name) for name in ("saved.pbtxt", "saved.meta", "saved", "w.npz")],
        "rename": partial(_rename, path=folder / "renamed"),
        "resize": partial(_resize, path=folder / "resized"),
        "extract": lambda model: gd.extract(model).save(folder / "extracted"),
        "run": _run,
        "optimize": partial(gd.optimize, strip_training=True, nhwc=True),
        "grad": _differentiate,
        "merge": lambda model: gd.merge(model, model),
        "onnx": gd.to_onnx,
    }
    for name, job in jobs.items():
        try:
            job(gd.load(path))
        except gd.GraphError:
            if name == "load":
                return
        except caught as error:
            yield name, error
