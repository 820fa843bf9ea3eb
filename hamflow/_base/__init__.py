"""What every part uses: errors, checks, types of arrays, limits on memory, and safe writing."""
