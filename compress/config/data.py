"""The options that say how to read the data."""

from compress.config.fields import Options


class DataOptions(Options):
    """What the user can say of the data, where its files leave doubt."""
