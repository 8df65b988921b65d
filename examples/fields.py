"""Coarse to fine random fields, and their spectra beside the true one.

python examples/fields.py [MINUTES]
"""

import sys

import matplotlib.pyplot as plt
import numpy as np

import ipmf

SIDE, COUNT = 32, 2000
random = np.random.default_rng(0)
wavenumber = np.hypot(*np.meshgrid(*[np.fft.fftfreq(SIDE, 1 / SIDE)] * 2))
fine = (1 + wavenumber**2) ** (-4 / 3)  # The power of each mode: turbulence's law of -5/3, in a plane.
coarse = fine * np.exp(-((wavenumber / 4) ** 2))  # A simulation that damps the small scales.


def draw(power, count):
    white = np.fft.fft2(random.standard_normal((count, SIDE, SIDE)))
    return SIDE * np.fft.ifft2(white * np.sqrt(power)).real


def by_ring(power):
    return np.array([power[wavenumber.round() == ring].mean() for ring in range(1, SIDE // 2)])


def spectrum(fields):
    return by_ring((abs(np.fft.fft2(fields) / SIDE**2) ** 2).mean(0))


minutes = float(sys.argv[1]) if len(sys.argv) > 1 else 1
bridge = ipmf.fit(draw(coarse, COUNT), draw(fine, COUNT), layout="n h w", minutes=minutes)
x = draw(coarse, 200)
y = bridge.sample(x, seed=0)
error = abs(spectrum(y) / by_ring(fine) - 1).max()
print(f"The outputs' spectrum is within {error:.0%} of the true one.")
print(f"Their correlation with the inputs is {np.corrcoef(x.ravel(), y.ravel())[0, 1]:.2f}.")

figure, (*panels, plot) = plt.subplots(1, 4, figsize=(13, 3.3), layout="constrained")
shown = {"coarse input": x[0], "output": y[0], "an unrelated fine field": draw(fine, 1)[0]}
for panel, (title, field) in zip(panels, shown.items(), strict=True):
    panel.imshow(field, "RdBu_r", vmin=-3 * y.std(), vmax=3 * y.std())
    panel.set(title=title, xticks=[], yticks=[])
rings = np.arange(1, SIDE // 2)
plot.loglog(rings, spectrum(x), label="input")
plot.loglog(rings, spectrum(y), "o", label="output")
plot.loglog(rings, by_ring(fine), "k", label="truth")
plot.set(xlabel="wavenumber", ylabel="power", ylim=(fine.min() / 10, 1))
plot.legend(frameon=False)
figure.savefig("fields.png", dpi=110)
