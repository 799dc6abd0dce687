"""The page's pictures. They use no pyplot, and so no global state."""

import math
from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure

from agents.probe.measuring import Measurement
from dragonfly_env.codes import SparseCode, statistics, whiten

MAX_ATOMS = 256
MAX_SIDE = 512


def atom_sheet(code: SparseCode) -> np.ndarray:
    """The first atoms on a grid, each scaled to ±1, with NaN between them."""
    atoms = code.dictionary[:, :MAX_ATOMS].T
    across = math.ceil(math.sqrt(len(atoms)))
    down, pitch = math.ceil(len(atoms) / across), code.tile_size + 1
    cells = np.full((down * across, pitch, pitch), np.nan)
    scaled = atoms / np.abs(atoms).max(axis=1, keepdims=True)
    cells[: len(atoms), 1:, 1:] = scaled.reshape(-1, code.tile_size, code.tile_size)
    return (
        cells.reshape(down, across, pitch, pitch).swapaxes(1, 2).reshape(down * pitch, -1)[1:, 1:]
    )


def spectra(pictures: Sequence[np.ndarray], measurements: Sequence[Measurement]) -> Figure:
    """The footage's power spectrum, and each representation's singular values."""
    figure = Figure((12, 4), layout="constrained")
    left, right = figure.subplots(1, 2)
    _draw_power(left, pictures)
    lines = []
    for index, measurement in enumerate(measurements):
        values = measurement.singular_values.clip(1e-4)
        style = "-" if index < 10 else "--"
        lines += right.semilogy(np.arange(1, len(values) + 1), values, style)
    right.axhline(0.1, color="gray", linestyle=":")
    right.set(title="Singular values (capacity counts those above the dots)", xlabel="rank")
    names = [measurement.name[-30:] for measurement in measurements]
    legend = figure.legend(lines, names, loc="outside right center", frameon=False)
    for text in legend.get_texts():
        text.set_parse_math(False)
    return figure


def _draw_power(axes: Axes, pictures: Sequence[np.ndarray]) -> None:
    axes.set(title="Power spectrum of the footage", xlabel="cycles a pixel")
    side = min(MAX_SIDE, *(min(picture.shape) for picture in pictures))
    corners = [(np.array(picture.shape) - side) // 2 for picture in pictures]
    middles = np.stack(
        [p[y : y + side, x : x + side] for p, (y, x) in zip(pictures, corners, strict=True)]
    )
    if side < 16 or not np.ptp(middles, axis=(1, 2)).any():
        axes.text(0.5, 0.5, "too small or too flat to have one", ha="center")
        return
    for label, images in (("frames", middles), ("whitened", whiten(middles))):
        slope = statistics.spectrum_slope(images)
        axes.loglog(*statistics.radial_spectrum(images), label=f"{label}: slope {slope:.1f}")
    axes.legend(frameon=False)


def portrait(measurement: Measurement) -> Figure:
    """A representation's responses, their joint and conditional histograms, and its atoms."""
    figure = Figure((12, 3.3), layout="constrained")
    single, joint, conditional, atoms = figure.subplots(1, 4)
    first, second = measurement.neighbors

    counts, edges = np.histogram(first, 81, (-8, 8))
    single.stairs(counts / (len(first) * np.diff(edges)), edges, fill=True)
    gaussian = np.exp(-(edges**2) / 2) / math.sqrt(2 * math.pi)
    single.semilogy(edges, gaussian, color="black", linestyle=":")
    single.set(title="Responses, beside a Gaussian", xlabel="standard deviations", ylim=(1e-5, 10))

    together, edges = statistics.joint_histogram(first, second)
    given, _ = statistics.conditional_histogram(first, second)
    for axes, title, shares, least in (
        (joint, "Joint histogram", together, 1e-6),
        (conditional, "Conditional histogram", given, 1e-3),
    ):
        axes.pcolormesh(edges, edges, shares.clip(least), norm=LogNorm(least, 1), cmap="magma")
        axes.set(title=title, xlabel="a feature", ylabel="the next", aspect="equal")

    atoms.set_axis_off()
    if measurement.code is not None:
        atoms.imshow(atom_sheet(measurement.code), "gray", vmin=-1, vmax=1, interpolation="nearest")
        atoms.set_title("Atoms")
    return figure
