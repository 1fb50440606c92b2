"""What outlives a call: variables, random streams, and the objects that hold and name them."""
