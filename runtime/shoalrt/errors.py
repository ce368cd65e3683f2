"""The errors that shoalrt expects. Their messages are written for the user."""


class ShoalError(Exception):
    """Base of every expected error."""


class InputError(ShoalError, ValueError):
    """A video, image, label or setting cannot be used."""


class BundleError(ShoalError):
    """A model is missing, damaged or unfit for the job."""


class BackendError(ShoalError):
    """A backend is unavailable, or failed."""


class OutputError(ShoalError):
    """Results could not be written."""
