"""Networks and their learners: the only part of the package that imports JAX."""
