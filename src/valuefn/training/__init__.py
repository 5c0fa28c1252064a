"""From a plan to a trained policy: the choice of method, the objective, the driver and the verdict."""
