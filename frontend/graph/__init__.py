"""The graph IR: how it is built, verified and evaluated."""
