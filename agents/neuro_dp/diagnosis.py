"""What to tell the user about a fit that fell short."""

from collections.abc import Sequence

from agents.neuro_dp.regression import StageFit
from agents.neuro_dp.settings import Settings

# A residual below this is rounding, whatever the tolerance asked for.
_HARMLESS = 1e-6


def diagnose(fits: Sequence[StageFit], settings: Settings, n_features: int) -> str | None:
    """One message for all stages, or None if the weights hold the values."""
    limit = max(2 * settings.tolerance, _HARMLESS)
    # A ridge leaves a residual on purpose.
    short = [
        fit for fit in fits if (not fit.has_settled if settings.ridge else fit.residual > limit)
    ]
    if not short:
        return None

    causes = []
    if lookalikes := max(fit.lookalikes * (fit.unavoidable_residual > limit) for fit in short):
        causes.append(
            f"Up to {lookalikes} states of a stage have the same features (flat or repeated "
            "regions), so they share one value. That misleads the tracker where the flight "
            "crosses them: try view=3, or a larger region_size."
        )
    unexplained = [fit for fit in short if fit.residual**2 > fit.unavoidable_residual**2 + limit**2]
    crowded = any(fit.samples - fit.lookalikes > n_features for fit in unexplained)
    if crowded or any(fit.has_settled for fit in unexplained):
        causes.append(
            f"The {n_features:,} features can't hold the values of up to "
            f"{max(fit.samples for fit in unexplained):,} states: try an over-complete sparse "
            "code, fewer partitions, or fewer tasks at once."
        )
    elif unexplained:
        causes.append(
            f"It hasn't converged in {max(fit.sweeps for fit in unexplained):,} sweeps: try "
            "solver='direct', a larger max_sweeps, or centered or sparse features."
        )
    worst = max(short, key=lambda fit: fit.residual)
    return (
        f"neuro-DP's fit falls short at {len(short)} of {len(fits)} stages, with a relative "
        f"residual of {worst.residual:.2g} at stage {worst.stage}. {' '.join(causes)}"
    )
