"""Parameter studies, and the published experiments that valuefn reproduces."""
