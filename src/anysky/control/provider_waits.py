"""How long a provider is waited for, and watched. Machines and volumes keep the same times."""

# How long a create whose answer never came is looked for, before it is given up.
UNKNOWN_CREATE_SECONDS = 60.0
# How long a create that was given up is watched for things that appear late.
LATE_CREATE_SECONDS = 24 * 3600.0
# A request hears of a provider's failure after this many tries. The reconciler goes on trying.
PATIENT_TRIES = 2
SLOWEST_POLL_SECONDS = 5.0
_SLOWEST_SWEEP_SECONDS = 3600.0


def sweep_pause(watched: float) -> float:
    return min(max(10.0, watched / 4), _SLOWEST_SWEEP_SECONDS)
