"""The levels, joined: compiling, running, checking and comparing."""
