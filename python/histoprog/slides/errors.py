"""What can be wrong with a slide, as opposed to the machine that reads it."""


class UnreadableSlideError(Exception):
    """The file is no slide, or is damaged throughout. The message is for users."""


class UnsuitableSlideError(Exception):
    """The file is sound, but cannot join a study. The message is for users."""


class NoScaleError(UnsuitableSlideError):
    """The slide's µm/px is unknown."""


class TooLargeError(UnsuitableSlideError):
    """The image is past one of the limits on size."""


class NotBrightfieldError(UnsuitableSlideError):
    def __init__(self, evidence: str) -> None:
        super().__init__(
            f"The image is not brightfield RGB: {evidence}. Give a colour scan of an H&E section."
        )


class UnreadableRegionError(Exception):
    """Part of the region is corrupt. The slide can still be read elsewhere."""
