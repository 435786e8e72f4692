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
    """A config file or setting is wrong."""

    code = "invalid_config"


class InvalidClusterNameError(InvalidInputError):
    """A cluster cannot have that name."""

    code = "invalid_cluster_name"


class InvalidWorkspaceNameError(InvalidInputError):
    """A workspace cannot have that name."""

    code = "invalid_workspace_name"


class GitError(InvalidInputError):
    """The workdir's repository cannot be checked out."""

    code = "git"


class StorageSpecError(InvalidInputError):
    """A task's bucket cannot be used as it is described."""

    code = "storage_spec"


class StorageNameError(StorageSpecError):
    """A bucket cannot have that name."""

    code = "storage_name"


class StorageSourceError(StorageSpecError):
    """A bucket's source is malformed or missing."""

    code = "storage_source"


class StorageError(AnyskyError):
    """A store refused, did not answer, or has no credentials."""

    code = "storage"


class NotSupportedError(AnyskyError):
    """The request is well formed, but this version or this provider cannot do it."""

    code = "not_supported"


class NotFoundError(AnyskyError):
    """What the call names does not exist."""

    code = "not_found"


class ClusterDoesNotExist(NotFoundError, ValueError):
    """No cluster has that name."""

    code = "cluster_not_found"


class JobNotFound(NotFoundError):
    """No job has that id or name."""

    code = "job_not_found"


class PoolDoesNotExistError(NotFoundError):
    """No pool has that name."""

    code = "pool_not_found"


class VolumeNotFoundError(NotFoundError):
    """No volume has that name."""

    code = "volume_not_found"


class VolumeInUseError(AnyskyError):
    """A cluster, pool or managed job is using the volume."""

    code = "volume_in_use"


class ClusterNotUpError(AnyskyError):
    """The call needs a cluster that is up."""

    code = "cluster_not_up"


class ResourcesUnavailableError(AnyskyError):
    """Nothing fits the task, or every place that fits refused it."""

    code = "resources_unavailable"


class ResourcesMismatchError(AnyskyError):
    """The task asks for more than its cluster has."""

    code = "resources_mismatch"


class BudgetExceededError(AnyskyError):
    """A launch or start would go over a budget."""

    code = "budget_exceeded"


class QuotaExceededError(BudgetExceededError):
    """A launch or start would go over a workspace's quota."""

    code = "quota_exceeded"


class NotAuthenticatedError(AnyskyError, RuntimeError):
    """The server needs a sign-in, or has refused the token."""

    code = "not_authenticated"


class PermissionDeniedError(AnyskyError):
    """The caller may not do this."""

    code = "permission_denied"


class UserRequestRejectedByPolicy(PermissionDeniedError):
    """The admin policy has refused the request."""

    code = "rejected_by_policy"


class TooManyRequestsError(AnyskyError):
    code = "too_many_requests"


class TooManySignInsError(TooManyRequestsError):
    code = "too_many_sign_ins"


class APIVersionMismatchError(AnyskyError, RuntimeError):
    """The client and the server have no API version in common."""

    code = "version_mismatch"


class DatabaseUnavailableError(AnyskyError):
    code = "database_unavailable"


class RequestCancelled(AnyskyError):
    """The request was cancelled before it ended."""

    code = "request_cancelled"


class ApiServerConnectionError(AnyskyError, RuntimeError):
    """The server cannot be reached or started."""

    code = "server_unreachable"


def error_from_code(code: str, message: str, hint: str | None) -> AnyskyError:
    """Rebuild an error that crossed the wire. A code from a newer server gives the root class."""
    known = (kind for kind in globals().values() if isinstance(kind, type) and issubclass(kind, AnyskyError))
    return next((kind for kind in known if kind.code == code), AnyskyError)(message, hint)
