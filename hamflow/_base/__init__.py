"""What every part uses: errors, checks, names for arrays, memory, atomic writes and progress."""
