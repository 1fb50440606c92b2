"""AutoGraph: rewrites Python's control flow, so that it can depend on tensors.

`jumps` removes break, continue and return. `liveness` finds what each statement must hand on.
`transform` turns bodies into closures and statements into calls of `operators`, which run them
as Python or trace them, by the type of the condition. The rewritten code keeps the user's own
file name and line numbers.
"""
