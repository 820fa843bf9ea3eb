"""What long commands share: the output folder, resuming, and signals."""
