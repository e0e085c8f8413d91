"""What a fit decides from the values of its held-out rows: thresholds, a frontier and intervals."""
