"""What lands on disk: saved rows, the latest results and their history."""
