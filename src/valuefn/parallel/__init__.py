"""Running tasks on several cores, or on a Ray cluster."""
