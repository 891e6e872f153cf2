"""How tiles are joined: the protocol, and one file for each kind of fabric."""
