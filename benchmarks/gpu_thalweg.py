"""The GPU workloads as TensorFlow programs."""

import gpu_workloads as sizes

import thalweg as tf


def dense(x, weights):
    kernel, bias = (tf.cast(weights[name], x.dtype) for name in ("kernel", "bias"))
    return tf.matmul(x, kernel) + bias


def normalised(x, weights, axes):
    wide = tf.cast(x, tf.float32)
    mean, variance = tf.nn.moments(wide, axes, keepdims=True)
    result = (wide - mean) * tf.math.rsqrt(variance + 1e-5) * weights["scale"] + weights["shift"]
    return tf.cast(result, x.dtype)


def cross_entropy(logits, labels):
    losses = tf.nn.sparse_softmax_cross_entropy_with_logits(labels, tf.cast(logits, tf.float32))
    return tf.reduce_mean(losses)


def transformer(weights, dtype, tokens, labels):
    x = tf.cast(tf.gather(weights["embedding"], tokens), dtype)
    heads = (*tokens.shape, sizes.HEADS, x.shape[-1] // sizes.HEADS)
    for layer in weights["layers"]:
        q, k, v = (tf.reshape(dense(x, layer[name]), heads) for name in ("query", "key", "value"))
        scores = tf.einsum("bqhd,bkhd->bhqk", q * heads[-1] ** -0.5, k)
        mixed = tf.einsum("bhqk,bkhd->bqhd", tf.nn.softmax(scores), v)
        x = normalised(x + dense(tf.reshape(mixed, x.shape), layer["mix"]), layer["first"], [-1])
        hidden = tf.nn.gelu(dense(x, layer["up"]))
        x = normalised(x + dense(hidden, layer["down"]), layer["second"], [-1])
    return cross_entropy(dense(x, weights["head"]), labels)


def resnet(weights, dtype, images, labels):
    def unit(x, weights, stride):
        margin = [weights["filter"].shape[0] // 2] * 2
        padding = [[0, 0], margin, margin, [0, 0]]
        y = tf.nn.conv2d(x, tf.cast(weights["filter"], dtype), stride, padding)
        return normalised(y, weights, [0, 1, 2])

    x = tf.nn.relu(unit(tf.cast(images, dtype), weights["stem"], 2))
    x = tf.nn.max_pool2d(x, 3, 2, [[0, 0], [1, 1], [1, 1], [0, 0]])
    for block, (_, stride) in zip(weights["blocks"], sizes.BLOCKS, strict=True):
        y = unit(tf.nn.relu(unit(x, block["first"], stride)), block["second"], 1)
        x = tf.nn.relu(y + (unit(x, block["shortcut"], stride) if stride > 1 else x))
    return cross_entropy(dense(tf.reduce_mean(x, [1, 2]), weights["head"]), labels)


def adam(variables):
    count = tf.Variable(0.0)
    moments = [[tf.Variable(tf.zeros(x.shape)) for _ in range(2)] for x in variables]

    def update(gradients):
        count.assign_add(1.0)
        rate, correction = sizes.ADAM_RATE / (1 - 0.9**count), tf.math.rsqrt(1 - 0.999**count)
        for x, g, (first, second) in zip(variables, gradients, moments, strict=True):
            first.assign_add((g - first) * 0.1)
            second.assign_add((g * g - second) * 0.001)
            x.assign_sub(rate * first / (tf.sqrt(second) * correction + 1e-8))

    return update


def momentum(variables):
    velocities = [tf.Variable(tf.zeros(x.shape)) for x in variables]

    def update(gradients):
        for x, g, velocity in zip(variables, gradients, velocities, strict=True):
            velocity.assign(0.9 * velocity + g)
            x.assign_sub(sizes.MOMENTUM_RATE * velocity)

    return update


def build(name, weights, data, precision):
    """A function that makes one step."""
    dtype, data = tf.as_dtype(precision), list(map(tf.constant, data))
    if name == "gelu_softmax":
        x = tf.identity(tf.cast(data[0], dtype))
        chain = tf.function(lambda x: tf.nn.softmax(tf.nn.gelu(x)))
        return lambda: chain(x)
    weights = tf.nest.map_structure(tf.Variable, weights)
    variables = tf.nest.flatten(weights)
    model, optimizer = {"transformer": (transformer, adam), "resnet": (resnet, momentum)}[name]
    update = optimizer(variables)

    @tf.function
    def step(*data):
        with tf.GradientTape() as tape:
            loss = model(weights, dtype, *data)
        update(list(map(tf.convert_to_tensor, tape.gradient(loss, variables))))
        return loss

    return lambda: step(*data)


def synchronise():
    tf.test.experimental.sync_devices()


def to_numpy(x):
    return x.numpy().astype("float32")
