"""What users apply to their computations: gradients of any order and mode, and vectorisation."""
