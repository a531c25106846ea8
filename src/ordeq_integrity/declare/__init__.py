"""What a user declares: plain frozen data, checked for mistakes on the spot."""
