"""Teaches an actor and a critic to balance a pole, with each episode played inside one graph."""

import collections
import statistics
import sys
import time

import numpy as np
import tensorflow as tf

EPISODES = int(sys.argv[1]) if sys.argv[1:] else 200
tf.keras.utils.set_random_seed(1)
random = np.random.default_rng(1)


def world_step(state, action):
    x, speed, angle, spin = state
    push = (20.0 * action - 10 + 0.05 * spin**2 * np.sin(angle)) / 1.1
    turn = (9.8 * np.sin(angle) - np.cos(angle) * push) / (2 / 3 - np.cos(angle) ** 2 / 22)
    state = state + 0.02 * np.array([speed, push - turn * np.cos(angle) / 22, spin, turn])
    return state.astype(np.float32), abs(x) > 2.4 or abs(angle) > 0.21


class ActorCritic(tf.keras.Model):
    def __init__(self):
        super().__init__()
        self.common = tf.keras.layers.Dense(128, activation="relu")
        self.actor, self.critic = tf.keras.layers.Dense(2), tf.keras.layers.Dense(1)

    def call(self, states):
        x = self.common(states)
        return self.actor(x), self.critic(x)


model, optimizer = ActorCritic(), tf.keras.optimizers.Adam(0.01)
huber = tf.keras.losses.Huber(reduction=tf.keras.losses.Reduction.SUM)


def play(state):
    chances = tf.TensorArray(tf.float32, size=0, dynamic_size=True)
    values = tf.TensorArray(tf.float32, size=0, dynamic_size=True)
    for step in tf.range(200):
        logits, value = model(tf.expand_dims(state, 0))
        action = tf.random.categorical(logits, 1)[0, 0]
        values = values.write(step, tf.squeeze(value))
        chances = chances.write(step, tf.nn.softmax(logits)[0, action])
        state, has_fallen = tf.numpy_function(world_step, [state, action], [tf.float32, tf.bool])
        state.set_shape([4])
        if has_fallen:
            break
    return chances.stack(), values.stack()


@tf.function
def train_step(state):
    with tf.GradientTape() as tape:
        chances, values = play(state)
        returns = tf.scan(lambda later, now: now + 0.99 * later, tf.ones_like(values), reverse=True)
        returns = (returns - tf.reduce_mean(returns)) / (tf.math.reduce_std(returns) + 1e-7)
        loss = -tf.reduce_sum(tf.math.log(chances) * tf.stop_gradient(returns - values))
        loss += huber(values[:, None], returns[:, None])
    gradients = tape.gradient(loss, model.trainable_variables)
    optimizer.apply_gradients(zip(gradients, model.trainable_variables, strict=True))
    return tf.size(values)


lengths, steps, start = collections.deque(maxlen=50), 0, time.perf_counter()
for episode in range(1, EPISODES + 1):
    lengths.append(int(train_step(tf.constant(random.uniform(-0.05, 0.05, 4), tf.float32))))
    steps += lengths[-1]
    if episode % 50 == 0:
        rate = steps / (time.perf_counter() - start)
        print(f"episode {episode}: {statistics.mean(lengths):.0f} steps, {rate:.0f} each second")
