"""Ops that make and write what TensorBoard shows."""
