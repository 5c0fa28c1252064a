"""Finite MDPs solved exactly: values, visit frequencies, fixed points and stability."""
