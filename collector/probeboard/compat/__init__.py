"""msprobe's names and its config.json, so that a script changes one import."""
