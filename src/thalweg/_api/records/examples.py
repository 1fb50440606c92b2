"""`tf.train.Example`, and the functions that parse it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Any, NamedTuple

from thalweg._api.exports import export, export_all
from thalweg._api.records import assembly
from thalweg._api.records.features import (
    FixedLenFeature,
    FixedLenSequenceFeature,
    RaggedFeature,
    SparseFeature,
    VarLenFeature,
)
from thalweg._core.convert import convert
from thalweg._core.dtypes import DType, as_dtype, bool_, int64, string
from thalweg._core.registry import raw
from thalweg._core.shapes import TensorShape
from thalweg._core.tensor import Tensor
from thalweg._formats import messages
from thalweg._structures.ragged import RaggedTensor
from thalweg._structures.sparse import SparseTensor

Features = Mapping[str, Any]
_CLASSES = {
    "example_pb2": "Example SequenceExample",
    "feature_pb2": "BytesList Feature FeatureList FeatureLists Features FloatList Int64List",
}
for _module, _names in _CLASSES.items():
    for _prefix in ("train", "compat.v1.train", f"core.example.{_module}"):
        export_all({f"{_prefix}.{name}": getattr(messages, name) for name in _names.split()})


class _Dense(NamedTuple):
    dtype: DType
    shape: TensorShape
    # For a feature list, this says whether it may be missing.
    default: Any


class _Request:
    """The lists that some features are stored in, by the form in which the op is to give them."""

    def __init__(self, features: Features | None, *kinds: type, of_steps: bool = False) -> None:
        self._features, self._of_steps = dict(sorted((features or {}).items())), of_steps
        self.sparse: dict[str, DType] = {}
        self.dense: dict[str, _Dense] = {}
        self.ragged: dict[str, tuple[DType, DType]] = {}
        for key, feature in self._features.items():
            if not isinstance(feature, kinds):
                allowed = ", ".join(kind.__name__ for kind in kinds)
                raise ValueError(f"The feature {key!r} must be one of {allowed}, not {feature!r}.")
            self._add(key, feature)
        uses = Counter([*self.sparse, *self.dense, *self.ragged])
        if twice := [key for key, count in uses.items() if count > 1]:
            raise ValueError(f"The keys {sorted(twice)} are each asked for in two different forms.")

    def _add(self, key: str, feature: Any) -> None:
        if feature.dtype is None:
            raise ValueError(f"The feature {key!r} has no dtype.")
        dtype = as_dtype(feature.dtype)
        if isinstance(feature, VarLenFeature):
            _note(self.sparse, key, dtype)
        elif isinstance(feature, SparseFeature):
            _note(self.sparse, feature.value_key, dtype)
            for index_key in assembly.index_keys(feature):
                _note(self.sparse, index_key, int64)
        elif isinstance(feature, RaggedFeature):
            _note(self.ragged, feature.value_key or key, (dtype, feature.row_splits_dtype))
            for partition in filter(lambda each: hasattr(each, "key"), feature.partitions):
                _note(self.ragged, partition.key, (int64, feature.row_splits_dtype))
        else:
            self.dense[key] = self._dense(key, feature, dtype)

    def _dense(self, key: str, feature: Any, dtype: DType) -> _Dense:
        shape, default = TensorShape(feature.shape), feature.default_value
        if not shape.is_fully_defined():
            advice = "For a length that varies, use FixedLenSequenceFeature or RaggedFeature."
            raise ValueError(f"The feature {key!r} needs a known shape, not {shape}. {advice}")
        if isinstance(feature, FixedLenFeature):
            if default is None:
                return _Dense(dtype, shape, convert([], dtype))
            return _Dense(dtype, shape, _default(key, default, dtype, shape))
        if self._of_steps:
            if default is not None:
                raise ValueError(f"The feature list {key!r} cannot have a `default_value`.")
            return _Dense(dtype, shape, bool(feature.allow_missing))
        if not feature.allow_missing:
            raise ValueError(f"In an Example, the feature {key!r} needs `allow_missing=True`.")
        if default is None:
            default = b"" if dtype is string else 0
        padding = _default(key, default, dtype, TensorShape([]))
        return _Dense(dtype, TensorShape([None, *shape]), padding)

    def keys(self) -> list[Tensor]:
        return [convert(list(each), string) for each in (self.sparse, self.dense, self.ragged)]

    def defaults(self) -> list[Any]:
        return [each.default for each in self.dense.values()]

    def attrs(self, prefix: str = "") -> dict[str, Any]:
        return {
            f"{prefix}sparse_types": tuple(self.sparse.values()),
            f"{prefix}dense_shapes": tuple(each.shape for each in self.dense.values()),
            f"{prefix}ragged_value_types": tuple(each[0] for each in self.ragged.values()),
            f"{prefix}ragged_split_types": tuple(each[1] for each in self.ragged.values()),
        }

    def results(self, outputs: Iterator[Tensor], serialized: Tensor) -> tuple[Any, Any]:
        """Takes its share of the op's outputs. Returns the features, and the lists' lengths."""

        def take(keys: Features, parts: int) -> dict[str, tuple[Any, ...]]:
            groups = [list(islice(outputs, len(keys))) for _ in range(parts)]
            return dict(zip(keys, zip(*groups, strict=True), strict=True))

        sparse = take(self.sparse, 3)
        dense = take(self.dense, 1 + self._of_steps)
        ragged = take(self.ragged, 2 + self._of_steps)
        lists: dict[str, Any] = {key: SparseTensor(*parts) for key, parts in sparse.items()}
        lists |= {key: parts[0] for key, parts in dense.items()}
        if ragged and serialized.shape.rank is None:
            raise ValueError("To parse a RaggedFeature, the rank of `serialized` must be known.")
        for key, (values, *splits) in ragged.items():
            # A single example has no use for the outermost splits.
            for each in reversed(splits if serialized.shape.rank else splits[1:]):
                values = RaggedTensor.from_row_splits(values, each, validate=False)
            lists[key] = values
        features = {key: _assembled(key, each, lists) for key, each in self._features.items()}
        return features, {key: parts[-1] for key, parts in dense.items()}


def _note(table: dict[str, Any], key: str, types: Any) -> None:
    if table.setdefault(key, types) != types:
        raise ValueError(f"The key {key!r} is asked for both as {table[key]} and as {types}.")


def _default(key: str, value: Any, dtype: DType, shape: TensorShape) -> Tensor:
    tensor = convert(value, dtype)
    if isinstance(value, Tensor) and shape.rank:
        return tensor
    if tensor.shape.num_elements() not in (None, shape.num_elements()):
        raise ValueError(f"The default of {key!r} has the shape {tensor.shape}, and not {shape}.")
    return raw.Reshape(tensor, shape)


def _assembled(key: str, feature: Any, lists: Features) -> Any:
    if isinstance(feature, SparseFeature):
        return assembly.sparse_feature(feature, lists)
    if isinstance(feature, RaggedFeature):
        return assembly.ragged_feature(feature, key, lists)
    return lists[key]


def _texts(value: Any) -> Tensor:
    return convert([] if value is None else value, string)


def _single(serialized: Any) -> Tensor:
    tensor = convert(serialized, string)
    if tensor.shape.rank:
        advice = "For a batch, use tf.io.parse_example or parse_sequence_example."
        raise ValueError(f"`serialized` must be a scalar, but has shape {tensor.shape}. {advice}")
    return tensor if tensor.shape.rank == 0 else raw.EnsureShape(tensor, shape=TensorShape([]))


@export("io.parse_example")
def parse_example(
    serialized: Any, features: Features, example_names: Any = None, name: Any = None
) -> dict[str, Any]:
    """Parses a vector of `Example`s, which is much faster than parsing them one at a time.

    >>> example = tf.train.Example(features={"feature": {"n": {"int64_list": {"value": [7]}}}})
    >>> features = {"n": tf.io.FixedLenFeature([], tf.int64, default_value=-1)}
    >>> tf.io.parse_example([example.SerializeToString(), b""], features)["n"].numpy().tolist()
    [7, -1]
    """
    if not features:
        raise ValueError(f"`features` must name at least one feature, but is {features!r}.")
    kinds = FixedLenFeature, FixedLenSequenceFeature, VarLenFeature, SparseFeature, RaggedFeature
    request, serialized = _Request(features, *kinds), convert(serialized, string)
    outputs = raw.ParseExampleV2(
        *(serialized, _texts(example_names), *request.keys(), request.defaults()),
        num_sparse=len(request.sparse),
        **request.attrs(),
    )
    return request.results(iter(outputs), serialized)[0]


@export("io.parse_single_example")
def parse_single_example(
    serialized: Any, features: Features, example_names: Any = None, name: Any = None
) -> dict[str, Any]:
    return parse_example(_single(serialized), features, example_names)


@export("compat.v1.parse_example", "compat.v1.io.parse_example")
def parse_example_v1(
    serialized: Any, features: Features, name: Any = None, example_names: Any = None
) -> dict[str, Any]:
    return parse_example(serialized, features, example_names)


@export("compat.v1.parse_single_example", "compat.v1.io.parse_single_example")
def parse_single_example_v1(
    serialized: Any, features: Features, name: Any = None, example_names: Any = None
) -> dict[str, Any]:
    return parse_single_example(serialized, features, example_names)


@export("io.parse_sequence_example", "compat.v1.io.parse_sequence_example")
def parse_sequence_example(
    serialized: Any,
    context_features: Features | None = None,
    sequence_features: Features | None = None,
    example_names: Any = None,
    name: Any = None,
) -> tuple[dict[str, Any], dict[str, Any], dict[str, Tensor]]:
    """Returns the context, the feature lists, and the dense lists' lengths before padding."""
    if not (context_features or sequence_features):
        raise ValueError("`context_features` or `sequence_features` must name a feature.")
    context = _Request(context_features, FixedLenFeature, VarLenFeature, RaggedFeature)
    kinds = FixedLenSequenceFeature, VarLenFeature, RaggedFeature
    steps = _Request(sequence_features, *kinds, of_steps=True)
    serialized = convert(serialized, string)
    outputs = iter(
        raw.ParseSequenceExampleV2(
            *(serialized, _texts(example_names), *context.keys(), *steps.keys()),
            convert(steps.defaults(), bool_),
            context.defaults(),
            Ncontext_sparse=len(context.sparse),
            Nfeature_list_sparse=len(steps.sparse),
            Nfeature_list_dense=len(steps.dense),
            feature_list_dense_types=tuple(each.dtype for each in steps.dense.values()),
            **context.attrs("context_"),
            **steps.attrs("feature_list_"),
        )
    )
    return context.results(outputs, serialized)[0], *steps.results(outputs, serialized)


@export(
    "io.parse_single_sequence_example",
    "compat.v1.io.parse_single_sequence_example",
    "compat.v1.parse_single_sequence_example",
)
def parse_single_sequence_example(
    serialized: Any,
    context_features: Features | None = None,
    sequence_features: Features | None = None,
    example_name: Any = None,
    name: Any = None,
) -> tuple[dict[str, Any], dict[str, Any]]:
    features = context_features, sequence_features
    return parse_sequence_example(_single(serialized), *features, example_name)[:2]
