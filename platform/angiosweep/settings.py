"""Checks for the `__post_init__` of settings classes."""


def require_positive(settings: object, *names: str) -> None:
    """Raise `ValueError` unless each named setting is above zero, or is None."""
    for name in names:
        value = getattr(settings, name)
        if value is not None and not value > 0:
            raise ValueError(f"{name} must be above 0, not {value}")


def require_within(settings: object, low: float, high: float, *names: str) -> None:
    """Raise `ValueError` unless each named setting lies in [low, high], or is None."""
    for name in names:
        value = getattr(settings, name)
        if value is not None and not low <= value <= high:
            raise ValueError(f"{name} must be from {low:g} to {high:g}, not {value}")
