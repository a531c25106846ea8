"""Measure: from frames and rules to findings. Knows nothing of Ordeq, limits or history."""
