"""Everything that the server keeps: a database, and a data folder for the dumps' own files.

The modules here are functions over a connection, so that a caller can join several in one
transaction. `Store` has the few operations that touch both the database and the folder.
"""

from probeboard.store.store import Store

__all__ = ["Store"]
