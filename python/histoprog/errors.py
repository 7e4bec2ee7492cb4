"""The error that a user can mend."""


class HistoprogError(Exception):
    """Its message names the cause and the remedy. A command prints it without a traceback."""
