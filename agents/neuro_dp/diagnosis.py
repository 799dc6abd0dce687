"""What to tell the user about a fit that fell short."""

from collections.abc import Sequence

from agents.neuro_dp.regression import StageFit
from agents.neuro_dp.settings import Settings

# A residual below this is rounding, whatever the tolerance asked for.
_HARMLESS = 1e-6


def diagnose(fits: Sequence[StageFit], settings: Settings, n_features: int) -> str | None:
    """Return one warning for all stages, or None if the fit is accurate."""
    limit = max(2 * settings.tolerance, _HARMLESS)

    def is_unexplained(fit: StageFit) -> bool:
        if settings.ridge:  # It leaves a residual on purpose.
            return not fit.has_settled
        return fit.residual**2 > fit.unavoidable_residual**2 + limit**2

    confused = [fit for fit in fits if fit.unavoidable_residual > limit]
    unexplained = list(filter(is_unexplained, fits))
    short = [fit for fit in fits if fit.unavoidable_residual > limit or is_unexplained(fit)]
    if not short:
        return None

    causes = []
    if confused:
        causes.append(
            f"Up to {max(fit.lookalikes for fit in confused)} states of a stage have the same "
            "features, so they share one value. Flat or repeated regions mislead the tracker where "
            "the flight crosses them: try view=3, or a larger region_size. Tasks that share their "
            "frames need partitions=."
        )
    is_crowded = any(fit.samples - fit.lookalikes > n_features for fit in unexplained)
    if (is_crowded and not settings.ridge) or any(fit.has_settled for fit in unexplained):
        causes.append(
            f"The {n_features:,} features can't hold the values of up to "
            f"{max(fit.samples for fit in unexplained):,} states: try an over-complete sparse "
            "code, fewer partitions, or fewer tasks at once."
        )
        if settings.solver == "incremental":
            causes.append("In that case only solver='direct' finds the best fit.")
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
