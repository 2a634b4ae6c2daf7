"""Finding what went wrong: the modules `patterns`, `verify`, `compare` and `replay`.

They read journals through a client. Nothing that runs a session imports them.
"""
