"""A model over several chips, which all run one program: how its values are cut, and the collectives between."""
