"""Helps to adopt foreign keys: `coverage` finds the joins that no key guards, and `discover` proposes keys."""
