"""Reverse-mode differentiation."""

from thalweg._autodiff import functional  # noqa: F401
