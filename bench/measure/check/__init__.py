"""The `check` command of the bundle that scripts/bundle makes."""
