"""Networks and their learners. Small ones are compiled in `dense`, and the rest run on JAX in `xla`."""
