"""`tf.train.TrackableView`."""

from __future__ import annotations

from typing import Any

from thalweg._api.exports import export
from thalweg._checkpoints.object_graph import ObjectGraph
from thalweg._state.trackable import children_of


@export("train.TrackableView")
class TrackableView:
    """Lists what can be reached from an object."""

    def __init__(self, root: Any) -> None:
        self.root = root

    @classmethod
    def children(cls, obj: Any, save_type: str = "checkpoint", **kwargs: Any) -> dict[str, Any]:
        return children_of(obj, save_type, **kwargs)

    def descendants(self) -> list[Any]:
        return ObjectGraph(self.root, self.children).objects
