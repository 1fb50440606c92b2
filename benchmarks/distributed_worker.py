"""One worker of benchmarks/distributed.py. The first prints its times, in ms, as JSON."""

import atexit
import json
import os
import statistics
import sys
import time

import numpy as np

SUMS = {"4 KB": (1 << 10, 300), "1 MB": (1 << 18, 100), "100 MB": (25 << 20, 7)}
STEPS = 20


def median_time(work, repeats):
    times = []
    for _ in range(repeats + 3):
        start = time.perf_counter()
        work()
        times.append(1e3 * (time.perf_counter() - start))
    return statistics.median(times[3:])


def batch_of(size, shape):
    random = np.random.default_rng(0)
    return random.normal(size=(size, *shape)).astype("float32"), random.integers(0, 10, size)


def tensorflow_jobs(count):
    """The same custom loop runs on Thalweg and on TensorFlow."""
    import tensorflow as tf

    tf.config.threading.set_intra_op_parallelism_threads(1)
    strategy = tf.distribute.MultiWorkerMirroredStrategy()
    import keras
    import keras_models

    with strategy.scope():
        model, size = keras_models.build("transformer", 1)
        optimizer = keras.optimizers.Adam()
        optimizer.build(model.trainable_weights)
    x, y = map(tf.constant, batch_of(size, model.input_shape[1:]))

    def step(x, y):
        with tf.GradientTape() as tape:
            losses = keras.losses.sparse_categorical_crossentropy(y, model(x, training=True))
            loss = tf.nn.compute_average_loss(losses, global_batch_size=size * count)
        optimizer.apply(tape.gradient(loss, model.trainable_weights), model.trainable_weights)
        return loss

    run = tf.function(lambda x, y: strategy.reduce("SUM", strategy.run(step, (x, y)), None))

    def summing(length):
        values = tf.constant(np.ones(length, "float32"))
        return lambda: strategy.reduce("SUM", values, None)

    def fit():
        with strategy.scope():
            model.compile("adam", "sparse_categorical_crossentropy")
        batches = tf.data.Dataset.from_tensors(batch_of(size * count, model.input_shape[1:]))
        ends = []
        clock = keras.callbacks.LambdaCallback(
            on_train_batch_end=lambda batch, logs: ends.append(time.perf_counter())
        )
        model.fit(batches.repeat(STEPS + 4), verbose=0, shuffle=False, callbacks=[clock])
        return 1e3 * float(np.median(np.diff(ends)[3:]))

    return summing, lambda: float(run(x, y)), fit


def torch_jobs(rank, count, address):
    import keras_models
    import torch
    from torch import distributed
    from torch_twins import Twin

    torch.set_num_threads(1)
    store = distributed.FileStore(address, count)
    distributed.init_process_group("gloo", store=store, rank=rank, world_size=count)
    atexit.register(distributed.destroy_process_group)
    original, size = keras_models.build("transformer", 1)
    model = torch.nn.parallel.DistributedDataParallel(Twin(original))
    optimizer = torch.optim.Adam(model.parameters(), eps=1e-7, fused=True)
    x, y = map(torch.from_numpy, batch_of(size, original.input_shape[1:]))

    def step():
        optimizer.zero_grad()
        torch.nn.functional.nll_loss(model(x).log(), y).backward()
        optimizer.step()

    def summing(length):
        zeros = torch.zeros(length)
        return lambda: distributed.all_reduce(zeros)

    return summing, step, None


def main(engine, rank, count, meeting_place):
    processors = sorted(os.sched_getaffinity(0))
    os.sched_setaffinity(0, {processors[rank % len(processors)]})
    is_torch = engine == "PyTorch"
    summing, step, fit = (
        torch_jobs(rank, count, meeting_place) if is_torch else tensorflow_jobs(count)
    )
    times = {"step": median_time(step, STEPS)}
    if engine == "Thalweg":
        times["fit"] = fit()
    for name, (length, repeats) in SUMS.items() if count > 1 else ():
        times[name] = median_time(summing(length), repeats)
    print(json.dumps(times), flush=True)


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]), sys.argv[4])
