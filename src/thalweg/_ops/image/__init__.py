"""Ops on batches of images, which have the shape `[batch, height, width, channels]`."""
