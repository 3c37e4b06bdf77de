"""Results as people read them: tables for spreadsheets, and text for the terminal."""
