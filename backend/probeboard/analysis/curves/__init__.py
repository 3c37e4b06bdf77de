"""Two monitored runs side by side, and the curves of one at any scale."""
