"""How long the property tests are. `pytest --thorough` makes them longer."""

_factor = 1


def set_factor(factor):
    global _factor
    _factor = factor


def rounds(usual):
    """The count of rounds for a test that usually makes `usual`."""
    return usual * _factor


def is_thorough():
    return _factor > 1
