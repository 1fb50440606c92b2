"""`tf.nest`."""

from thalweg._api.exports import export_all
from thalweg._core import nest

export_all(
    {
        "nest.assert_same_structure": nest.assert_same_structure,
        "nest.flatten": nest.flatten,
        "nest.is_nested": nest.is_nested,
        "nest.map_structure": nest.map_structure,
        "nest.pack_sequence_as": nest.pack_sequence_as,
    }
)
