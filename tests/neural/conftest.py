import jax
import pytest


@pytest.fixture(autouse=True)
def quick_compiling(tmp_path_factory):
    """These networks are tiny, so compiling them takes longer than running them."""
    jax.config.update("jax_compilation_cache_dir", str(tmp_path_factory.getbasetemp() / "xla"))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    jax.config.update("jax_disable_most_optimizations", True)
    yield
    jax.config.update("jax_disable_most_optimizations", False)
