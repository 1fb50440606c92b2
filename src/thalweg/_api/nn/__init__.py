"""The rarer parts of `tf.nn`. The everyday ones are one level up, and load with the package."""
