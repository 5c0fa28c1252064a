"""From observations to feature vectors: spaces, input ranges, feature maps and memory."""

from valuefn.features import bases, bumps, custom, table, tiles  # noqa: F401 (each kind joins the family)
