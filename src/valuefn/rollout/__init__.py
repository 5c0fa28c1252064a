"""Policy improvement from pairs of rollouts on common random numbers, in a compiled simulator."""
