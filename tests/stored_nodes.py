"""Cases for ops with state, and for ops that TensorFlow runs only in an old graph.

Run as a script on real TensorFlow, this records their results in `oracle/stored_nodes.npz`.
"""

from functools import partial
from pathlib import Path

import numpy as np
import tensorflow as tf
from google.protobuf import text_format
from op_cases import a, f, i

RECORD = Path(__file__).parent / "oracle" / "stored_nodes.npz"
v1 = tf.compat.v1

# Each optimizer's inputs in order: the variables, and after the bar the others.
OPTIMIZERS = {
    "GradientDescent": "var | alpha delta",
    "ProximalGradientDescent": "var | alpha l1 l2 delta",
    "Momentum": "var accum | lr grad momentum",
    "KerasMomentum": "var accum | lr grad momentum",
    "Adam": "var m v | beta1_power beta2_power lr beta1 beta2 epsilon grad",
    "AdamWithAmsgrad": "var m v vhat | beta1_power beta2_power lr beta1 beta2 epsilon grad",
    "AdaMax": "var m v | beta1_power lr beta1 beta2 epsilon grad",
    "Adadelta": "var accum accum_update | lr rho epsilon grad",
    "Adagrad": "var accum | lr grad",
    "AdagradV2": "var accum | lr epsilon grad",
    "ProximalAdagrad": "var accum | lr l1 l2 grad",
    "AdagradDA": """var gradient_accumulator gradient_squared_accumulator
        | grad lr l1 l2 global_step""",
    "RMSProp": "var ms mom | lr rho momentum epsilon grad",
    "CenteredRMSProp": "var mg ms mom | lr rho momentum epsilon grad",
    "Ftrl": "var accum linear | grad lr l1 l2 lr_power",
    "FtrlV2": "var accum linear | grad lr l1 l2 l2_shrinkage lr_power",
    "AddSign": "var m | lr alpha sign_decay beta grad",
    "PowerSign": "var m | lr logbase sign_decay beta grad",
}
FLAGS = {
    **{name: {"use_nesterov": True} for name in ("Momentum", "KerasMomentum", "Adam")},
    **{name: {"update_slots": False} for name in ("Adagrad", "AdagradV2")},
    **{name: {"multiply_linear_by_lr": True} for name in ("Ftrl", "FtrlV2")},
}
SQUARES = {"v", "vhat", "ms", "accum", "accum_update", "gradient_squared_accumulator"}


def optimize(name, is_sparse, **flags):
    """The variables after one step. A sparse step names one row three times."""
    held, others = (part.split() for part in OPTIMIZERS[name].split("|"))
    variables = [
        tf.Variable(f(5, 2, seed=at) + 6 * (key in SQUARES)) for at, key in enumerate(held)
    ]
    given = {key: 0.8 - 0.07 * at for at, key in enumerate(others)}
    given |= {key: x for key, x in {"global_step": 3, "lr_power": -0.7}.items() if key in given}
    given |= {key: variable.handle for key, variable in zip(held, variables, strict=True)}
    gradient = "grad" if is_sparse or "grad" in others else "delta"
    given.pop("delta", None)

    @tf.function(autograph=False)
    def step(grad, indices):
        op = getattr(tf.raw_ops, f"Resource{'Sparse' * is_sparse}Apply{name}")
        op(**given | {gradient: grad}, **flags, **{"indices": indices} if is_sparse else {})

    step(f(5, 2, seed=9), i([3, 0, 3, 4, 3]))
    return [variable.numpy() for variable in variables]


def generate():
    """The counter starts just before a carry."""
    state = tf.Variable(a([-2000, 5, 77], "int64"))
    r, given = tf.raw_ops, {"resource": state.handle, "algorithm": 1}

    @tf.function(autograph=False)
    def draw():
        r.RngSkip(**given, delta=3)
        return [
            r.RngReadAndSkip(resource=state.handle, alg=1, delta=2),
            r.StatefulUniform(**given, shape=[3]),
            r.StatefulUniformFullInt(**given, shape=[2, 2]),
            r.StatefulUniformInt(**given, shape=[3], minval=-4, maxval=90),
            r.StatefulStandardNormalV2(**given, shape=[3], dtype=tf.float64),
            r.StatefulTruncatedNormal(**given, shape=[5]),
        ]

    return [x.numpy() for x in (*draw(), *draw(), state)]


def _attribute(value):
    if isinstance(value, list):
        return f"list {{ {' '.join(map(_attribute, value))} }}"
    if isinstance(value, tf.DType):
        return f"type: {value.as_datatype_enum}"
    if isinstance(value, tf.TensorShape):
        return f"shape {{ {' '.join(f'dim {{ size: {size} }}' for size in value)} }}"
    return f"{ {bool: 'b', int: 'i', float: 'f', str: 's'}[type(value)] }: {value!r}"


def _node(name, op, inputs, attrs):
    fields = [f'input: "{each}"' for each in inputs]
    fields += [f'attr {{ key: "{key}" value {{ {_attribute(x)} }} }}' for key, x in attrs.items()]
    return f'node {{ name: "{name}" op: "{op}" {" ".join(fields)} }}'


def run_node(op, *arrays, results=1, runs=1, **attrs):
    """The results of every run of one node, in a graph so old that no op was deprecated yet."""
    feeds = {f"x{at}": array for at, array in enumerate(arrays)}
    nodes = [
        _node(
            name,
            "Placeholder",
            [],
            {"dtype": tf.as_dtype(array.dtype), "shape": tf.TensorShape(array.shape)},
        )
        for name, array in feeds.items()
    ]
    text = " ".join([*nodes, _node("y", op, feeds, attrs), "versions { producer: 1 }"])
    with tf.Graph().as_default(), v1.Session() as session:
        tf.import_graph_def(text_format.Parse(text, v1.GraphDef()), name="")
        fetches = [f"y:{at}" for at in range(results)]
        given = {f"{name}:0": array for name, array in feeds.items()}
        return [x for _ in range(runs) for x in session.run(fetches, given)]


def node(op, *arrays, **attrs):
    return partial(run_node, op, *arrays, T=tf.float32, **attrs)


IMAGE, VOLUME, KERNEL = f(2, 2, 2, 3), f(1, 3, 3, 3, 2), f(2, 2, 2, 2, 1)
MOMENTS = f(3), f(3, low=0.5)
NORMALISING = {"variance_epsilon": 0.1, "scale_after_normalization": True}
WINDOW = {"strides": [1] * 5, "padding": "VALID"}

CASES = {
    **{name: partial(optimize, name, False) for name in OPTIMIZERS},
    **{f"{name}.flagged": partial(optimize, name, False, **FLAGS[name]) for name in FLAGS},
    **{
        f"{name}.sparse": partial(optimize, name, True)
        for name in OPTIMIZERS
        if hasattr(tf.raw_ops, f"ResourceSparseApply{name}")
    },
    "Momentum.sparse.flagged": partial(optimize, "Momentum", True, use_nesterov=True),
    "FtrlV2.sparse.flagged": partial(optimize, "FtrlV2", True, multiply_linear_by_lr=True),
    "generator": generate,
    "Multinomial": node("Multinomial", f(2, 4), i(5), seed=1, seed2=2, runs=2),
    "AdjustContrast": node("AdjustContrast", IMAGE, a(2), a(-1), a(1.5)),
    "AccumulateNV2": node("AccumulateNV2", f(2), f(2, seed=1), N=2, shape=tf.TensorShape([2])),
    "ParallelConcat": node("ParallelConcat", f(1, 2), -f(1, 2), N=2, shape=tf.TensorShape([2, 2])),
    "Conv3DBackpropInput": node("Conv3DBackpropInput", VOLUME, KERNEL, f(1, 2, 2, 2, 1), **WINDOW),
    "Conv3DBackpropFilter": node(
        "Conv3DBackpropFilter", VOLUME, KERNEL, f(1, 2, 2, 2, 1), **WINDOW
    ),
    "BatchNorm": node(
        "BatchNormWithGlobalNormalization",
        IMAGE,
        *MOMENTS,
        f(3, seed=1),
        f(3, seed=2),
        **NORMALISING,
    ),
    "BatchNormGrad": node(
        "BatchNormWithGlobalNormalizationGrad",
        IMAGE,
        *MOMENTS,
        f(3, seed=2),
        IMAGE[::-1],
        results=5,
        **NORMALISING,
    ),
}

if __name__ == "__main__":
    found = {f"{name}/{at}": x for name, case in CASES.items() for at, x in enumerate(case())}
    np.savez_compressed(RECORD, **found)
    print(f"stored_nodes: recorded {len(CASES)} cases with TensorFlow {tf.__version__}.")
