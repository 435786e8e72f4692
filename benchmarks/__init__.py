"""Measures anysky beside SkyPilot and the bare tools. Run it with `make bench`."""

import warnings

warnings.filterwarnings("ignore", module="asyncssh")  # deprecations that are not ours to mend
