"""How much of a refiner's change held-out pictures bear out.

With few pictures a refiner learns how two samples differ by chance, which unseen pictures do not repeat.
"""

from torch import Tensor

_DOUBT = 2.0  # Standard errors.


def strength(base: Tensor, refined: Tensor, real: Tensor, held_base: Tensor, held_real: Tensor) -> float:
    """The greatest share, up to 1, that surely leaves outputs no further from real pictures than none does.

    Each argument has a row of features for each picture: of decoded training pictures, the same refined,
    and real ones; and then of held-out ones.
    """
    move = (refined - base).mean(0)
    direction = move / (base.var(0, correction=0) + real.var(0, correction=0) + 1e-6)
    gap = (held_real.mean(0) - held_base.mean(0)) @ direction
    variance = sum(
        (many @ direction).var(correction=0) / len(few)
        for many, few in ((base, held_base), (real, held_real))
    )
    # A move of twice the gap ends as far past the real pictures as it began before them.
    return float((2 * (gap - _DOUBT * variance**0.5) / (move @ direction).clamp_min(1e-12)).clamp(0, 1))
