"""A river's surface: a mirror, bent by waves that travel across it."""

import cv2
import numpy as np

_TILE = 256

# Each train of waves: crests in a tile, radians a frame, and how far it bends the mirror in pixels.
_TRAINS = ((9, 0.23, 9.0), (30, 0.61, 8.0))


class Water:
    """Waves over `reflection`, the RGB picture that still water would show, far edge at the top."""

    def __init__(self, rng: np.random.Generator, reflection: np.ndarray) -> None:
        height, width = reflection.shape[:2]
        # OpenCV remaps four channels faster than three.
        self._reflection = cv2.cvtColor(reflection, cv2.COLOR_RGB2RGBA)
        self._xs, self._ys = np.meshgrid(*(np.arange(n, dtype=np.float32) for n in (width, height)))
        # In perspective, waves shrink and crowd together toward the far bank.
        nearness = 0.22 + 0.78 * self._ys[:, :1] / height
        across = (self._xs[:, ::4] - width / 2) * 0.2 / nearness
        away = np.broadcast_to(250 / nearness**0.8, across.shape).copy()
        strength = rng.uniform(0.7, 1.2) * nearness
        self._trains = []
        for crests, speed, bend in _TRAINS:
            tile = bend * _wave_tile(rng, crests)
            waves = cv2.remap(tile, across, away, cv2.INTER_LINEAR, borderMode=cv2.BORDER_WRAP)
            real, imaginary = (
                cv2.resize(strength * part, (width, height)) for part in cv2.split(waves)
            )
            self._trains.append((real, imaginary, speed))

    def at(self, stage: int) -> np.ndarray:
        """The surface in one frame, in RGB."""
        swell, ripples = (
            cv2.addWeighted(real, np.cos(speed * stage), imaginary, np.sin(speed * stage), 0)
            for real, imaginary, speed in self._trains
        )
        tilt = cv2.add(swell, ripples)
        xs, ys = cv2.scaleAdd(ripples, 0.5, self._xs), cv2.scaleAdd(tilt, 1.3, self._ys)
        bent = cv2.remap(self._reflection, xs, ys, cv2.INTER_NEAREST, None, cv2.BORDER_REPLICATE)
        # A slope that faces away reflects more of the sky.
        sheen = cv2.cvtColor(cv2.convertScaleAbs(tilt, alpha=0.7, beta=128), cv2.COLOR_GRAY2RGB)
        return cv2.multiply(cv2.cvtColor(bent, cv2.COLOR_RGBA2RGB), sheen, scale=1 / 128)


def _wave_tile(rng: np.random.Generator, crests: int) -> np.ndarray:
    """The real and imaginary parts of a seamless field of waves that all run about one way."""
    frequencies = np.fft.fftfreq(_TILE, 1 / _TILE) / crests
    spectrum = np.exp(-2.5 * frequencies**2 - 4 * (frequencies[:, np.newaxis] - 1) ** 2)
    waves = np.fft.ifft2(spectrum * np.exp(2j * np.pi * rng.random(spectrum.shape)))
    return (np.dstack([waves.real, waves.imag]) / waves.real.std()).astype(np.float32)
