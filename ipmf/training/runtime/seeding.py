"""Seeds the global generators, which users' callables draw from too."""

from accelerate.utils import set_seed

from ipmf.noise import derive_seed


def reseed(*parts: object) -> None:
    """Make what follows depend only on `parts`, so that a resumed run needs no saved random state."""
    set_seed(derive_seed(*parts) % 2**32)
