"""The jobs that users ask for, each put together from learners, environments, logs and the store."""
