"""The transformations beyond `tf.GradientTape` and `tf.custom_gradient`."""

from thalweg._api.exports import export_all
from thalweg._autodiff.custom import grad_pass_through, recompute_grad
from thalweg._transforms.forward import ForwardAccumulator
from thalweg._transforms.graph_gradients import gradients, hessians
from thalweg._transforms.vectorise import vectorized_map


class AggregationMethod:
    """Hints for `tf.gradients`. All of them give the same sum."""

    ADD_N = DEFAULT = 0
    EXPERIMENTAL_TREE = 1
    EXPERIMENTAL_ACCUMULATE_N = 2


export_all(
    {
        "AggregationMethod": AggregationMethod,
        "autodiff.ForwardAccumulator": ForwardAccumulator,
        "grad_pass_through": grad_pass_through,
        "gradients": gradients,
        "hessians": hessians,
        "recompute_grad": recompute_grad,
        "vectorized_map": vectorized_map,
    }
)
