"""Turns the calls that an adapter reports into one step's files. It knows no framework."""
