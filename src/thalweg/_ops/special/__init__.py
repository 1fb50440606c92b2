"""Special functions, computed in float64 from their series and rounded once."""
