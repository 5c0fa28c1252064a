"""The parts of deep value learning that a user can replace: a backup, loss, head, sampler and exploration.

A part holds its settings and no state, so any run that uses it resumes exactly. The built-in ones take NumPy
or JAX arrays alike.
"""
