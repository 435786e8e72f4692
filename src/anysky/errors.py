"""The errors that users see. A message names the place and the cause; `hint` gives the fix."""

from __future__ import annotations


class AnyskyError(Exception):
    """The root of every error that anysky raises on purpose."""

    code = "error"

    def __init__(self, message: str, hint: str | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.hint = hint

    @property
    def one_line(self) -> str:
        return " ".join((f"{self.message.rstrip('.')}. {self.hint}" if self.hint else self.message).split())

    def __str__(self) -> str:
        return f"{self.message}\n{self.hint}" if self.hint else self.message


class InvalidInputError(AnyskyError, ValueError):
    """A task, config, flag or argument is wrong."""

    code = "invalid_input"


class InvalidConfigError(InvalidInputError):
    code = "invalid_config"


class InvalidClusterNameError(InvalidInputError):
    code = "invalid_cluster_name"


class InvalidWorkspaceNameError(InvalidInputError):
    code = "invalid_workspace_name"


class GitError(InvalidInputError):
    """The workdir's repository cannot be checked out."""

    code = "git"


class StorageSpecError(InvalidInputError):
    """A task's bucket cannot be used as it is described."""

    code = "storage_spec"


class StorageNameError(StorageSpecError):
    code = "storage_name"


class StorageSourceError(StorageSpecError):
    code = "storage_source"


class StorageError(AnyskyError):
    """A store refused, did not answer, or has no credentials."""

    code = "storage"


class NotSupportedError(AnyskyError):
    """The request is well formed, but this version or this provider cannot do it."""

    code = "not_supported"


class NotFoundError(AnyskyError):
    code = "not_found"


class ClusterDoesNotExist(NotFoundError, ValueError):
    code = "cluster_not_found"


class JobNotFound(NotFoundError):
    code = "job_not_found"


class PoolDoesNotExistError(NotFoundError):
    code = "pool_not_found"


class VolumeNotFoundError(NotFoundError):
    code = "volume_not_found"


class VolumeInUseError(AnyskyError):
    code = "volume_in_use"


class ClusterNotUpError(AnyskyError):
    code = "cluster_not_up"


class ResourcesUnavailableError(AnyskyError):
    """Nothing fits the task, or every place that fits refused it."""

    code = "resources_unavailable"


class ResourcesMismatchError(AnyskyError):
    """The task asks for more than its cluster has."""

    code = "resources_mismatch"


class BudgetExceededError(AnyskyError):
    code = "budget_exceeded"


class QuotaExceededError(BudgetExceededError):
    code = "quota_exceeded"


class NotAuthenticatedError(AnyskyError, RuntimeError):
    code = "not_authenticated"


class PermissionDeniedError(AnyskyError):
    code = "permission_denied"


class UserRequestRejectedByPolicy(PermissionDeniedError):
    code = "rejected_by_policy"


class TooManyRequestsError(AnyskyError):
    code = "too_many_requests"


class TooManySignInsError(TooManyRequestsError):
    code = "too_many_sign_ins"


class APIVersionMismatchError(AnyskyError, RuntimeError):
    code = "version_mismatch"


class DatabaseUnavailableError(AnyskyError):
    code = "database_unavailable"


class RequestCancelled(AnyskyError):
    code = "request_cancelled"


class ApiServerConnectionError(AnyskyError, RuntimeError):
    code = "server_unreachable"


def error_from_code(code: str, message: str, hint: str | None) -> AnyskyError:
    """Rebuild an error that crossed the wire. A code from a newer server gives the root class."""
    known = (kind for kind in globals().values() if isinstance(kind, type) and issubclass(kind, AnyskyError))
    return next((kind for kind in known if kind.code == code), AnyskyError)(message, hint)
