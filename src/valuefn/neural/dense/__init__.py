"""Small fully connected networks, which act and learn in compiled code and need no JAX."""
