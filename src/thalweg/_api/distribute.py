"""`tf.distribute`."""

from thalweg._api.exports import export_all
from thalweg._distribute import default

export_all(
    {
        "distribute.ReduceOp": default.ReduceOp,
        "distribute.Strategy": default.Strategy,
        "distribute.get_replica_context": lambda: default.DEFAULT_REPLICA,
        "distribute.get_strategy": lambda: default.DEFAULT_STRATEGY,
        "distribute.has_strategy": lambda: False,
        "distribute.in_cross_replica_context": lambda: False,
    }
)
