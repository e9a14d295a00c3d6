"""What every layer uses: errors, checks of arguments, files, and idioms for arrays."""
