"""What the maker of a release's state folder and its readers agree on."""

from pathlib import Path

ARCHIVES = Path(__file__).with_name("states")
MADE_IN = Path("/tmp/anysky-example")  # paths are stored, and none should tell whose computer made them
PASSWORD = "a long pass phrase"
SECRET = "made-up-secret"
SERVICE_PORT = 29431  # below those that the system hands out
