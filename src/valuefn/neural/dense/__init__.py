"""Networks in compiled code: small perceptrons, which need no JAX, and convolutions on a CPU."""
