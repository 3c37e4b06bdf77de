"""Models with one planted porting fault, or with none, and the truth about each."""
