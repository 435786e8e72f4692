"""The errors, where SkyPilot's users look for them."""

import functools

from anysky.api.statuses import JobExitCode
from anysky.errors import (
    AnyskyError,
    ApiServerConnectionError,
    APIVersionMismatchError,
    BudgetExceededError,
    ClusterDoesNotExist,
    ClusterNotUpError,
    GitError,
    InvalidClusterNameError,
    InvalidConfigError,
    InvalidInputError,
    InvalidWorkspaceNameError,
    JobNotFound,
    NotAuthenticatedError,
    NotFoundError,
    NotSupportedError,
    PermissionDeniedError,
    PoolDoesNotExistError,
    QuotaExceededError,
    RequestCancelled,
    ResourcesMismatchError,
    ResourcesUnavailableError,
    StorageError,
    StorageNameError,
    StorageSourceError,
    StorageSpecError,
    UserRequestRejectedByPolicy,
    VolumeInUseError,
    VolumeNotFoundError,
)

__all__ = [
    "APIVersionMismatchError",
    "AnyskyError",
    "ApiServerConnectionError",
    "BudgetExceededError",
    "ClusterDoesNotExist",
    "ClusterNotUpError",
    "GitError",
    "InvalidClusterNameError",
    "InvalidConfigError",
    "InvalidInputError",
    "InvalidWorkspaceNameError",
    "JobExitCode",
    "JobNotFound",
    "NotAuthenticatedError",
    "NotFoundError",
    "NotSupportedError",
    "PermissionDeniedError",
    "PoolDoesNotExistError",
    "QuotaExceededError",
    "RequestCancelled",
    "ResourcesMismatchError",
    "ResourcesUnavailableError",
    "StorageError",
    "StorageNameError",
    "StorageSourceError",
    "StorageSpecError",
    "UserRequestRejectedByPolicy",
    "VolumeInUseError",
    "VolumeNotFoundError",
]

_OTHER_SPELLINGS: dict[str, type[AnyskyError]] = {
    "ApiServerAuthenticationError": NotAuthenticatedError,
    "InvalidSkyPilotConfigError": InvalidConfigError,
}
# An `except` clause with a missing name would raise AttributeError in place of the error that passes it.
_NEVER_RAISED = """
    APINotSupportedError AWSAzFetchingError CachedClusterUnavailable ClientError CloudError
    CloudUserIdentityError ClusterOwnerIdentityMismatchError ClusterSetUpError ClusterStatusFetchingError
    CommandError CommandFailureException ConcurrentWorkerExhaustedError ExecutionPausedError
    ExecutionPoolFullError ExecutionRetryableError FetchClusterInfoError InconsistentHighAvailabilityError
    InvalidCloudConfigs InvalidCloudCredentials InvalidRecipeNameError KubeAPIUnreachableError
    KubernetesValidationError ManagedJobReachedMaxRetriesError ManagedJobStatusError
    ManagedJobUserCancelledError NetworkError NoCloudAccessError NoClusterLaunchedError
    NoWorkspaceAccessError NonExistentStorageAccountError PortDoesNotExistError ProvisionPrechecksError
    ProvisionUnsupportedError RecipeAlreadyExistsError RequestAlreadyExistsError RequestInterruptedError
    RestfulPolicyError ServeUserTerminatedError ServerTemporarilyUnavailableError
    SkyPilotExcludeArgsBaseException SkyletInternalError SkyletMethodNotImplementedError
    SkyletUnavailableError StorageBucketCreateError StorageBucketDeleteError StorageBucketGetError
    StorageExternalDeletionError StorageInitError StorageModeError StorageUploadError VolumeNotReadyError
    VolumeTopologyConflictError WorkspaceAmbiguousError
"""


@functools.cache
def __getattr__(name: str) -> type[AnyskyError]:
    if name in _NEVER_RAISED.split():
        said = "SkyPilot's name for an error. anysky never raises it."
        return type(name, (AnyskyError,), {"__doc__": said, "__module__": __name__})
    if name in _OTHER_SPELLINGS:
        return _OTHER_SPELLINGS[name]
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
