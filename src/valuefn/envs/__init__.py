"""Where experience comes from: Gymnasium environments, their compiled twins, and finite MDPs."""
