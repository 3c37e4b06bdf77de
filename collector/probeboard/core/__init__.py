"""What the collector and the server both need. Python 3.9 and NumPy are enough to run it."""
