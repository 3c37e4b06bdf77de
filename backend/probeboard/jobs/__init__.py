"""Runs analyses over whole dumps: at once for the CLI (`local`), or as the server's jobs."""
