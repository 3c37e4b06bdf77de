"""What the pages draw, from a comparison or from one run alike: trees, profiles, heatmaps, tensors.

A run is shown as a comparison that has no golden side, so each view is written once.
"""
