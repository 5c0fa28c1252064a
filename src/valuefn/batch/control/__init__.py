"""Choosing actions from a log, and judging a policy on one."""
