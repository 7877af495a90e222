"""Other tools' sweep files, written again as experiments."""
