import collections
import dataclasses

import pytest

import thalweg as tf


@dataclasses.dataclass(frozen=True)
class Unit(tf.types.experimental.TraceType):
    """Measurements in one unit share a trace, and pass their amount as a tensor."""

    name: str

    def is_subtype_of(self, other):
        return self == other

    def most_specific_common_supertype(self, others):
        return self if all(self == other for other in others) else None

    def flatten(self):
        return [tf.TensorSpec([])]

    def to_tensors(self, value):
        return [tf.constant(value.amount)]

    def placeholder_value(self, placeholder_context):
        return Measurement(self.flatten()[0].placeholder_value(placeholder_context), self.name)


class Measurement:
    def __init__(self, amount, unit):
        self.amount, self.unit = amount, unit

    def __tf_tracing_type__(self, context):
        return Unit(self.unit)


@dataclasses.dataclass
class Masked:
    is_on: bool
    value: object

    def __tf_flatten__(self):
        return (self.is_on,), (self.value,)

    @classmethod
    def __tf_unflatten__(cls, metadata, components):
        return cls(*metadata, *components)


def test_an_object_chooses_its_own_trace_type():
    metres = tf.function(lambda x: x.amount * {"m": 1, "km": 1000}[x.unit])
    given = [Measurement(2.0, "km"), Measurement(3.0, "km"), Measurement(4.0, "m")]
    assert [float(metres(x)) for x in given] == [2000, 3000, 4]
    assert metres.experimental_get_tracing_count() == 2
    assert float(metres.get_concrete_function(given[0])(given[1])) == 3000
    assert isinstance(given[0], tf.types.experimental.SupportsTracingProtocol)


def test_a_custom_container_is_nested_and_its_metadata_is_traced():
    apply = tf.function(lambda x: Masked(False, x.value * x.is_on))
    assert apply(Masked(True, tf.constant(2))) == Masked(False, 2)
    assert apply(Masked(True, tf.constant(3))) == Masked(False, 3)
    assert apply(Masked(False, tf.constant(3))) == Masked(False, 0)
    assert apply.experimental_get_tracing_count() == 2
    assert tf.nest.map_structure(str, [Masked(True, 1)]) == [Masked(True, "1")]


def test_a_concrete_function_describes_itself():
    weight, count = tf.Variable(2.0), tf.Variable(0.0, trainable=False)
    function = tf.function(lambda x, scale=3: x * weight * scale + count)
    concrete = function.get_concrete_function(tf.TensorSpec([None]))
    assert isinstance(concrete.graph, tf.Graph)
    assert [id(each) for each in concrete.variables] == [id(weight), id(count)]
    assert [id(each) for each in concrete.trainable_variables] == [id(weight)]
    assert concrete.function_type.parameters["x"].type_constraint == tf.TensorSpec([None])
    assert concrete.function_type.output == tf.TensorSpec([None])
    assert "scale (POSITIONAL_OR_KEYWORD): Literal[3]" in str(concrete)


def test_reduced_retracing_widens_ragged_and_sparse_types():
    total = tf.function(lambda x, y: tf.size(x) + tf.size(y), reduce_retracing=True)
    results = [total(tf.ragged.range([2] * n), tf.sparse.eye(n)) for n in (1, 2, 3)]
    assert list(map(int, results)) == [3, 8, 15]
    assert total.experimental_get_tracing_count() == 2


def test_named_tuples_are_told_apart_by_name_and_fields():
    first, same, other = (collections.namedtuple(name, "a b")(1, 2) for name in "PPQ")
    tf.nest.assert_same_structure(first, same)
    with pytest.raises(TypeError):
        tf.nest.assert_same_structure(first, other)


def test_composites_expand_to_their_components():
    structure = {"r": tf.ragged.constant([[1], [2, 3]]), "s": tf.sparse.eye(2)}
    parts = tf.nest.flatten(structure, expand_composites=True)
    rebuilt = tf.nest.pack_sequence_as(structure, [parts[0] * 2, *parts[1:]], True)
    assert len(parts) == 5
    assert rebuilt["r"].to_list() == [[2], [4, 6]]
    assert rebuilt["s"].shape == (2, 2)
