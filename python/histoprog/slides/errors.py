"""What can be wrong with a slide, as opposed to the machine that reads it."""


class UnreadableSlideError(Exception):
    """The file is no slide, or is damaged throughout. The message is for users."""


class NoScaleError(Exception):
    """The slide's µm/px is unknown. The message is for users."""


class UnreadableRegionError(Exception):
    """Part of the region is corrupt. The slide can still be read elsewhere."""
