"""`save`, `load` and `snapshot`: folders of elements that outlive the process."""

from __future__ import annotations

import collections
import os
from collections.abc import Callable, Mapping
from typing import Any

from thalweg._core import dtypes, nest
from thalweg._core.errors import NotFoundError, refuse
from thalweg._core.graph import Graph, share_captures
from thalweg._core.registry import host, raw
from thalweg._core.shapes import TensorShape
from thalweg._core.tensor import Tensor, unwrap, wrap
from thalweg._data.caching import Sink, kept
from thalweg._data.dataset import DatasetSpec, DatasetV2, method, require_dataset
from thalweg._data.element_files import read_elements, read_summary, writing
from thalweg._data.fingerprints import fingerprint_of
from thalweg._data.functions import ElementFunction, argument_specs, scalar_of, trace
from thalweg._data.iterator import Cursor
from thalweg._data.sources import as_path
from thalweg._data.stage import Items, Run, Stage, dataset_op, expanded
from thalweg._data.structure import common_spec
from thalweg._formats.files import local_path
from thalweg._structures.ragged.spec import RaggedTensorSpec
from thalweg._structures.sparse import SparseTensorSpec
from thalweg._tracing.specs import TensorSpec, TypeSpec

_FILE_NAME = "dataset.elements"
_COMPRESSES = {None: False, "": False, "NONE": False, "AUTO": True, "GZIP": True, "SNAPPY": True}
_SPEC_CLASSES: dict[str, type[TypeSpec]] = {
    kind.__name__: kind for kind in (TensorSpec, RaggedTensorSpec, SparseTensorSpec)
}


def _to_json(value: Any) -> Any:
    """A structure of specs, as lists that start with their kind."""
    if isinstance(value, TypeSpec):
        return ["spec", type(value).__name__, _to_json(value._serialize())]
    if isinstance(value, TensorShape):
        return ["shape", None if value.rank is None else value.as_list()]
    if isinstance(value, dtypes.DType):
        return ["dtype", value.name]
    if isinstance(value, Mapping):
        return ["dict", [[key, _to_json(child)] for key, child in value.items()]]
    if hasattr(value, "_fields"):
        return ["namedtuple", type(value).__name__, value._fields, _to_json(tuple(value))]
    return ["tuple", list(map(_to_json, nest.children(value)))] if nest.is_nested(value) else value


def _from_json(value: Any) -> Any:
    match value:
        case ["spec", name, fields]:
            return _SPEC_CLASSES[name]._deserialize(_from_json(fields))
        case ["shape", sizes]:
            return TensorShape(sizes)
        case ["dtype", name]:
            return dtypes.as_dtype(name)
        case ["dict", pairs]:
            return {key: _from_json(child) for key, child in pairs}
        case ["namedtuple", name, fields, children]:
            return collections.namedtuple(name, fields)(*_from_json(children))
        case ["tuple", children]:
            return tuple(map(_from_json, children))
    return value


def _compresses(compression: str | None) -> bool:
    if compression not in _COMPRESSES:
        raise ValueError(f"`compression` must be one of {list(_COMPRESSES)}, not {compression!r}.")
    return _COMPRESSES[compression]


def _trace_sharding(shard_func: Callable[..., Any] | None, element_spec: Any) -> Graph:
    def finish(shard: Any) -> Tensor:
        is_narrow = getattr(shard, "dtype", None) is dtypes.int32
        wide = raw.Cast(shard, DstT=dtypes.int64) if is_narrow else shard
        return scalar_of(dtypes.int64, "shard_func")(wide)

    return trace(shard_func or (lambda *element: 0), argument_specs(element_spec), finish).graph


def _trace_reading(reader_func: Callable[..., Any] | None, element_spec: Any) -> Graph | None:
    def finish(result: Any) -> DatasetV2:
        what = "The result of `reader_func`"
        common_spec(
            require_dataset(result, what).element_spec, element_spec, f"{what} and its input"
        )
        return result

    if reader_func is None:
        return None
    return trace(reader_func, [DatasetSpec(DatasetSpec(element_spec))], finish).graph


def _sink(path: str, sharding: ElementFunction, spec: Any, compresses: bool) -> Sink:
    call = sharding.in_order(Run())
    return writing(path, _to_json(spec), compresses=compresses, shard_of=lambda x: int(call(x)[0]))


def _stored(path: str, reader_func: Graph | None, captured: list[Tensor]) -> Stage:
    """The elements in the order they were written, or as the function takes them from shards."""

    def shard(number: int | None) -> Stage:
        return Stage(lambda run: expanded([path], lambda path: read_elements(path, number)))

    summary = read_summary(path)
    if reader_func is None:
        return Stage(shard(None).items, summary.length)
    shards = wrap(Stage.of([[wrap(shard(number))] for number in summary.shards]))
    (chosen,) = ElementFunction(reader_func, captured).in_order(Run())([shards])
    return Stage(unwrap(chosen).elements, unwrap(chosen).count)


def _file_in(folder: Any) -> str:
    return os.path.join(local_path(folder), _FILE_NAME)


@host(
    "SaveDataset",
    many="other_arguments",
    own=dict.fromkeys(["input_dataset", "path", "other_arguments"]),
    returns=(),
    stateful="writes",
)
def save_dataset(
    input_dataset: Tensor,
    path: Tensor,
    other_arguments: list[Tensor],
    *,
    shard_func: Graph,
    spec: Any,
    compresses: bool,
) -> None:
    sharding = ElementFunction(shard_func, other_arguments)
    with _sink(_file_in(unwrap(path)), sharding, spec, compresses) as add:
        for element in iter(Cursor(unwrap(input_dataset)).advance, None):
            add(element)


save_dataset.shape(lambda *inputs, **attrs: [])


@method()
def save(
    self: DatasetV2,
    path: Any,
    compression: str | None = None,
    shard_func: Callable[..., Any] | None = None,
    checkpoint_args: Any = None,
) -> None:
    """Writes the elements into a folder, in a format that only Thalweg's `load` reads."""
    refuse("Dataset.save", checkpoint_args=checkpoint_args)
    sharding = _trace_sharding(shard_func, self.element_spec)
    attrs = {"spec": self.element_spec, "compresses": _compresses(compression)}
    save_dataset(self._handle, as_path(path), sharding.captured, shard_func=sharding, **attrs)


@dataset_op("LoadDataset", many="other_arguments")
def load_dataset(
    path: Tensor, other_arguments: list[Tensor], *, reader_func: Graph | None
) -> Stage:
    return _stored(_file_in(unwrap(path)), reader_func, other_arguments)


@method()
def load(
    path: Any,
    element_spec: Any = None,
    compression: str | None = None,
    reader_func: Callable[..., Any] | None = None,
    wait: bool = False,
) -> DatasetV2:
    """The dataset that `save` wrote. The file itself says whether it is compressed."""
    refuse("Dataset.load", wait=wait)
    _compresses(compression)
    if not os.path.exists(_file_in(path)):
        reason = f"{_file_in(path)} does not exist. Thalweg loads only datasets that it has saved."
        raise NotFoundError(None, None, reason)
    spec = _from_json(read_summary(_file_in(path)).description)
    if element_spec is not None:
        spec = common_spec(element_spec, spec, "`element_spec` and the saved elements")
    reading = _trace_reading(reader_func, spec)
    handle = load_dataset(as_path(path), reading.captured if reading else [], reader_func=reading)
    return DatasetV2(handle, spec)


@dataset_op("SnapshotDatasetV2", many="other_arguments")
def snapshot_dataset(
    input_dataset: Stage,
    path: Tensor,
    other_arguments: list[Tensor],
    *,
    reader_func: Graph | None,
    shard_func: Graph,
    spec: Any,
    compresses: bool,
) -> Stage:
    file = _file_in(b"%b/%016x" % (unwrap(path), fingerprint_of(input_dataset)))
    sharding = ElementFunction(shard_func, other_arguments)

    def items(run: Run) -> Items:
        if os.path.exists(file):
            return _stored(file, reader_func, other_arguments).elements(run)
        sink = _sink(file, sharding, spec, compresses)
        return kept(input_dataset.elements(run), input_dataset.count, sink)

    return Stage(lambda run: expanded([run], items), input_dataset.count)


@method()
def snapshot(
    self: DatasetV2,
    path: Any,
    compression: str | None = "AUTO",
    reader_func: Callable[..., Any] | None = None,
    shard_func: Callable[..., Any] | None = None,
    name: str | None = None,
) -> DatasetV2:
    """Like `cache` in a file, but under the dataset's fingerprint, so a changed one starts anew."""
    sharding = _trace_sharding(shard_func, self.element_spec)
    reading = _trace_reading(reader_func, self.element_spec)
    return self._then(
        snapshot_dataset,
        as_path(path),
        share_captures(sharding, *filter(None, [reading])),
        reader_func=reading,
        shard_func=sharding,
        spec=self.element_spec,
        compresses=_compresses(compression),
    )
