"""Writes `op_signatures.txt` from real TensorFlow's op registry. `make oracle` runs it."""

import json
from pathlib import Path

import tensorflow as tf
from tensorflow.python.framework import op_def_registry

TARGET = Path(__file__).parents[1] / "src/thalweg/_formats/op_signatures.txt"
HEADER = """\
# The signatures of TensorFlow's ops, which its files rely on. tools/op_signatures.py writes this.
# op | inputs | outputs | attributes. N*T is N tensors of the type T, and & marks a reference.
"""
OTHER_HARDWARE = ("TPU", "Infeed", "Outfeed", "XlaSparse")


def argument(arg):
    kind = arg.type_attr or arg.type_list_attr or tf.as_dtype(arg.type).name
    return f"{arg.name}:{'&' * arg.is_ref}{arg.number_attr}{'*' * bool(arg.number_attr)}{kind}"


def plain(value):
    if isinstance(value, bytes):
        return value.decode()
    if hasattr(value, "unknown_rank"):
        return None if value.unknown_rank else [dim.size for dim in value.dim]
    return value if isinstance(value, int | float) else None


def attribute(attr):
    text = f"{attr.name}:{attr.type}"
    if not attr.HasField("default_value"):
        return text
    default = attr.default_value
    if attr.type.startswith("list"):
        value = [plain(x) for _, items in default.list.ListFields() for x in items]
    else:
        value = plain(getattr(default, default.WhichOneof("value")))
    return f"{text}={json.dumps(value, separators=(',', ':'))}".replace(" ", r"\u0020")


def line(op):
    parts = map(argument, op.input_arg), map(argument, op.output_arg), map(attribute, op.attr)
    return (
        " | ".join([op.name + " stateful" * op.is_stateful, *map(" ".join, parts)]).rstrip() + "\n"
    )


names = [name for name in dir(tf.raw_ops) if not any(word in name for word in OTHER_HARDWARE)]
TARGET.write_text(HEADER + "".join(map(line, filter(None, map(op_def_registry.get, names)))))
