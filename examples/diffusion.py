"""Trains a small diffusion model on pictures of discs, and draws new ones from noise."""

import math
import sys
import time

import tensorflow as tf
from tensorflow.keras import layers

SIZE, STEPS = 16, 50
BATCHES = int(sys.argv[1]) if sys.argv[1:] else 300
tf.keras.utils.set_random_seed(0)
betas = tf.linspace(1e-3, 0.2, STEPS)
kept = tf.math.cumprod(1 - betas)


def disc(seed):
    centre = tf.random.stateless_uniform([2], [seed, 0], 4, SIZE - 4)
    grid = tf.stack(tf.meshgrid(*[tf.range(SIZE, dtype=tf.float32)] * 2), axis=-1)
    return tf.where(tf.norm(grid - centre, axis=-1, keepdims=True) < 4, 1.0, -1.0)


def time_features(step):
    angles = step * tf.exp(tf.linspace(0.0, -math.log(100.0), 16))
    return tf.concat([tf.sin(angles), tf.cos(angles)], axis=-1)


def block(x, when, width):
    skip = layers.Conv2D(width, 1)(x)
    x = layers.Conv2D(width, 3, padding="same")(x) + layers.Dense(width)(when)[:, None, None]
    x = layers.Activation("swish")(layers.GroupNormalization(4)(x))
    return layers.Conv2D(width, 3, padding="same")(x) + skip


def u_net():
    image, step = tf.keras.Input((SIZE, SIZE, 1)), tf.keras.Input((1,))
    when = layers.Dense(32, activation="swish")(layers.Lambda(time_features)(step))
    fine = block(image, when, 16)
    coarse = block(layers.AveragePooling2D(2)(fine), when, 32)
    coarse += layers.MultiHeadAttention(2, 16, attention_axes=(1, 2))(coarse, coarse)
    x = layers.Concatenate()([layers.UpSampling2D(interpolation="bilinear")(coarse), fine])
    noise = layers.Conv2D(1, 1, kernel_initializer="zeros")(block(x, when, 16))
    return tf.keras.Model([image, step], noise)


model = u_net()
optimizer = tf.keras.optimizers.AdamW(
    tf.keras.optimizers.schedules.CosineDecay(4e-3, BATCHES), global_clipnorm=1.0
)
average = tf.train.ExponentialMovingAverage(0.95)
weights = [variable.value for variable in model.trainable_variables]


@tf.function
def train_step(images):
    step = tf.random.uniform(tf.shape(images)[:1], 0, STEPS, tf.int32)
    share = tf.reshape(tf.gather(kept, step), [-1, 1, 1, 1])
    noise = tf.random.normal(tf.shape(images))
    noisy = tf.sqrt(share) * images + tf.sqrt(1 - share) * noise
    with tf.GradientTape() as tape:
        guess = model([noisy, tf.cast(step[:, None], tf.float32)], training=True)
        loss = tf.reduce_mean(tf.math.squared_difference(guess, noise))
    optimizer.apply(tape.gradient(loss, model.trainable_variables), model.trainable_variables)
    average.apply(weights)
    return loss


@tf.function
def sample(count):
    x = tf.random.normal([count, SIZE, SIZE, 1])
    for step in tf.range(STEPS - 1, -1, -1):
        noise = model([x, tf.fill([count, 1], tf.cast(step, tf.float32))])
        x = (x - betas[step] * tf.math.rsqrt(1 - kept[step]) * noise) / tf.sqrt(1 - betas[step])
        if step > 0:
            x += tf.sqrt(betas[step]) * tf.random.normal(tf.shape(x))
    return tf.clip_by_value(x, -1, 1)


start = time.perf_counter()
discs = tf.data.Dataset.range(BATCHES * 32).map(disc).batch(32).prefetch(2)
for number, images in discs.enumerate(1):
    loss = train_step(images)
    if number % 50 == 0:
        print(f"step {number}: loss {loss:.3f} after {time.perf_counter() - start:.1f} s")
for weight in weights:
    weight.assign(average.average(weight))
for row in tf.concat(tf.unstack(sample(4)[..., 0]), axis=1).numpy():
    print("".join("#" if value > 0 else "." for value in row))
