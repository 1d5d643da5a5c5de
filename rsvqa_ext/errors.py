"""The error that stands for a user's mistake rather than ours."""


class InputError(ValueError):
    """A file, setting or argument cannot be used. The message says which, and what to do."""
