"""Statuses, under SkyPilot's names."""

from enum import IntEnum, StrEnum


class ClusterStatus(StrEnum):
    PENDING = "PENDING"  # waiting for capacity
    INIT = "INIT"  # starting, stopping or unhealthy; the cluster's `reason` says which
    UP = "UP"
    AUTOSTOPPING = "AUTOSTOPPING"
    STOPPED = "STOPPED"


class JobStatus(StrEnum):
    INIT = "INIT"  # not yet handed to the cluster
    PENDING = "PENDING"
    SETTING_UP = "SETTING_UP"
    RUNNING = "RUNNING"
    SUCCEEDED = "SUCCEEDED"
    FAILED = "FAILED"
    FAILED_SETUP = "FAILED_SETUP"
    FAILED_DRIVER = "FAILED_DRIVER"
    CANCELLED = "CANCELLED"

    def is_terminal(self) -> bool:
        return self not in OPEN_JOB_STATUSES

    @property
    def exit_code(self) -> int:
        """What a command that follows or queries the job exits with."""
        if not self.is_terminal():
            return JobExitCode.NOT_FINISHED
        return JobExitCode.__members__.get(self, JobExitCode.FAILED)


OPEN_JOB_STATUSES = (JobStatus.INIT, JobStatus.PENDING, JobStatus.SETTING_UP, JobStatus.RUNNING)


class JobExitCode(IntEnum):
    SUCCEEDED = 0
    FAILED = 100
    NOT_FINISHED = 101
    NOT_FOUND = 102
    CANCELLED = 103


class RequestStatus(StrEnum):
    RUNNING = "RUNNING"
    SUCCEEDED = "SUCCEEDED"
    FAILED = "FAILED"
    CANCELLED = "CANCELLED"
    # These are never given, and are here for SkyPilot's scripts that name them.
    PENDING = "PENDING"
    WAITING = "WAITING"


class StatusRefreshMode(StrEnum):
    NONE = "NONE"
    AUTO = "AUTO"
    FORCE = "FORCE"
