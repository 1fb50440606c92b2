"""`thalweg conformance`: every op and gradient on one device, against the NumPy reference."""
