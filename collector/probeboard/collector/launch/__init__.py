"""`probeboard run`, which records a program that knows nothing of Probeboard.

`command` starts the program with `startup` on its path, so that each of its Python processes loads
the module here that is named after a framework, once it has imported that framework.
"""
