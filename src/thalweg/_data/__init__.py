"""Input pipelines: `tf.data`.

A dataset is a variant tensor that holds a `Stage`, and each transformation is a host op from
stages to a stage, so datasets work alike eagerly and in graphs. Each module below defines a family
of these ops, and adds the methods that apply them to the class `DatasetV2`.
"""

from thalweg._data import (  # noqa: F401
    batching,
    caching,
    combining,
    folding,
    generators,
    interleaving,
    mapping,
    ordering,
    padding,
    sampling,
    sources,
    storage,
    windows,
)
