"""Saves the model that the C programs load."""

import sys

import tensorflow as tf


class Model(tf.Module):
    def __init__(self):
        self.weights = tf.Variable([[0.1, -0.2], [0.3, 0.4], [-0.5, 0.6]])

    @tf.function(input_signature=[tf.TensorSpec([None, 3], name="x")])
    def __call__(self, x):
        return {"y": tf.nn.softmax(x @ self.weights)}


model = Model()
tf.saved_model.save(model, sys.argv[1], signatures=model.__call__)
