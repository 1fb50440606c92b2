"""Writes a dataset of strings as a TFRecord file."""

from __future__ import annotations

from contextlib import closing

from thalweg._core.dtypes import string
from thalweg._core.registry import host
from thalweg._core.tensor import Tensor, unwrap
from thalweg._data.iterator import Cursor
from thalweg._formats.compression import KINDS
from thalweg._formats.records import RecordWriter, packer
from thalweg._ops.arguments import require_choice
from thalweg._ops.text.elements import scalar


@host(
    "DatasetToTFRecord", types={string}, own={"input_dataset": None}, returns=(), stateful="writes"
)
def dataset_to_tf_record(input_dataset: Tensor, filename: Tensor, compression_type: Tensor) -> None:
    compression = scalar(compression_type, "compression_type").decode()
    require_choice("compression_type", compression, KINDS)
    with closing(RecordWriter(scalar(filename, "filename"), packer(compression))) as writer:
        for (record,) in iter(Cursor(unwrap(input_dataset)).advance, None):
            writer.write(unwrap(record))


dataset_to_tf_record.shape(lambda *inputs: [])
