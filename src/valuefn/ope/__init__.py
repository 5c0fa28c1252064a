"""Off-policy evaluation: what a policy would earn, from episodes that another policy played."""
