"""Networks on JAX: the only part of the package that imports it. What XLA compiles is kept on disk."""

import jax

from valuefn.compiled import cache_folder

if not jax.config.values["jax_compilation_cache_dir"] and (_folder := cache_folder()):
    jax.config.update("jax_compilation_cache_dir", str(_folder / "xla"))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)
    jax.config.update("jax_compilation_cache_max_size", 2**30)
