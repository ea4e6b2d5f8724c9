"""Pretrained weights from the Hugging Face Hub, pinned to the commits that a run resolved."""

import functools
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path

from safetensors import SafetensorError, safe_open

from gentk import clock
from gentk.errors import DownloadError, GentkError
from gentk.progress import report_activity

COMMIT_PATTERN = re.compile(r"[0-9a-f]{40}")
HUB_PREFIX = "hub:"
_HUB_REFERENCE_PATTERN = re.compile(r"hub:(\w[\w.-]*/\w[\w.-]*)(?:@(\w[\w.-]*(?:/\w[\w.-]*)*))?")
#: Weights, configurations, vocabularies and chat templates: no pickle and no code.
_SNAPSHOT_PATTERNS = ("*.safetensors", "*.json", "*.txt", "*.model", "*.tiktoken", "*.jinja")
_MAX_TIMEOUT_SECONDS = 24 * 60 * 60
_pinned_commits: ContextVar[dict[str, str]] = ContextVar("pinned_commits")


@contextmanager
def pin_commits(commits: dict[str, str]) -> Iterator[None]:
    """Resolve repositories through `commits` (repository -> commit), and add new ones to it."""
    token = _pinned_commits.set(commits)
    try:
        yield
    finally:
        _pinned_commits.reset(token)


def download_weights(repository: str, filename: str, revision: str | None = None) -> Path:
    """Return the local path of a safetensors file. A cached file causes no request.

    A commit that `pin_commits` holds for `repository` takes precedence over `revision`.
    """
    if not filename.endswith(".safetensors"):
        raise GentkError(f"{repository}/{filename} is not a safetensors file, so it is not loaded.")
    path = _fetch_pinned_file(repository, filename, revision)
    _validate_file(path)
    return path


def download_tokenizer(repository: str) -> Path:
    """Return the local path of `tokenizer.json`, pinned like `download_weights`."""
    return _fetch_pinned_file(repository, "tokenizer.json", None)


def _fetch_pinned_file(repository: str, filename: str, revision: str | None) -> Path:
    commits = _pinned_commits.get({})
    commit = _get_pinned_commit(repository)
    try:
        path = _fetch_file(repository, filename, commit or revision)
    except DownloadError as error:
        if not commit or _get_response_status(error) not in (403, 404):
            raise
        with suppress(DownloadError):  # a mirror may serve branch names only
            if _get_commit(path := _fetch_file(repository, filename, revision), filename) == commit:
                return path
        raise
    commits[repository] = _get_commit(path, filename)
    return path


def download_snapshot(repository: str, revision: str = "main", exclude: Sequence[str] = ()) -> Path:
    """Return a local directory with a repository's weights and data files, less `exclude`.

    A cached snapshot causes no request. A commit that `pin_commits` holds takes precedence over
    `revision`, provided that it is in the history of `revision`.
    """
    import huggingface_hub

    commit = _get_pinned_commit(repository)
    download = functools.partial(
        huggingface_hub.snapshot_download,
        repository,
        revision=commit or revision,
        allow_patterns=list(_SNAPSHOT_PATTERNS),
        ignore_patterns=list(exclude) or None,
    )
    try:
        # Without a cached listing, the client cannot tell whether a snapshot is complete.
        huggingface_hub.get_cached_repo_tree(repository, revision=commit or revision)
        directory = Path(download(local_files_only=True))
    except (OSError, ValueError, huggingface_hub.errors.CachedRepoTreeNotFoundError):
        with _report_download(repository, commit):
            if commit:
                _require_ancestor(repository, commit, revision)
            directory = Path(download())
    for path in directory.rglob("*.safetensors"):
        _validate_file(path)
    _pinned_commits.get({})[repository] = directory.name
    return directory


def download_latest_file(repository: str, filename: str, revision: str) -> Path:
    """Return the local path of a file at `revision`. The cache serves it if the Hub is offline."""
    import huggingface_hub

    with _report_download(repository, revision):
        return Path(huggingface_hub.hf_hub_download(repository, filename, revision=revision))


def parse_hub_reference(text: str) -> tuple[str, str] | None:
    """Return the repository and revision of hub:OWNER/NAME[@REVISION], or None for a path."""
    if not text.startswith(HUB_PREFIX):
        return None
    if not (match := _HUB_REFERENCE_PATTERN.fullmatch(text)):
        raise GentkError(f"{text} must have the form hub:OWNER/NAME or hub:OWNER/NAME@REVISION.")
    return match[1], match[2] or "main"


def limit_hub_timeouts() -> None:
    """Cap the client's timeouts at a day. httpcore2 2.19 raises OverflowError above 2³¹ ms.

    A mirror's setup may set HF_HUB_ETAG_TIMEOUT far higher, to mean no timeout.
    """
    from huggingface_hub import constants

    constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, _MAX_TIMEOUT_SECONDS)
    constants.HF_HUB_DOWNLOAD_TIMEOUT = min(constants.HF_HUB_DOWNLOAD_TIMEOUT, _MAX_TIMEOUT_SECONDS)


def format_hub_error(error: BaseException) -> str:
    """Return the cause of a failed Hub request and its remedy, without a final period."""
    from huggingface_hub import errors

    chain = _list_causes(error)
    for error_type, description in (
        (errors.OfflineModeIsEnabled, "it is not cached, and HF_HUB_OFFLINE is set"),
        (errors.GatedRepoError, "it is gated; request access on its page and run `hf auth login`"),
        (errors.RevisionNotFoundError, "the repository has no such revision"),
        (errors.RemoteEntryNotFoundError, "the repository has no such file"),
        (
            errors.RepositoryNotFoundError,
            "the Hub has no such repository that you can read; check the spelling, and run"
            " `hf auth login` if it is private",
        ),
    ):
        if any(isinstance(cause, error_type) for cause in chain):
            return description
    if status := _get_response_status(error):
        if status == 401:
            return "the Hub rejected the token (HTTP 401); correct HF_TOKEN or run `hf auth login`"
        remedy = "try again later" if status == 429 or status >= 500 else "check your access"
        return f"the Hub returned HTTP {status}; {remedy}"
    detail = f"{type(chain[-1]).__name__}: {' '.join(str(chain[-1]).split()).rstrip('.')}"
    if any(isinstance(cause, errors.HTTPError) for cause in chain):  # type: ignore[attr-defined]
        return f"the connection to the Hub failed ({detail})"
    return detail


def _fetch_file(repository: str, filename: str, revision: str | None) -> Path:
    import huggingface_hub

    path = huggingface_hub.try_to_load_from_cache(repository, filename, revision=revision)
    if isinstance(path, str):
        return Path(path)
    with _report_download(repository, revision):
        return Path(huggingface_hub.hf_hub_download(repository, filename, revision=revision))


def _get_pinned_commit(repository: str) -> str | None:
    commit = _pinned_commits.get({}).get(repository)
    if commit is not None and not COMMIT_PATTERN.fullmatch(str(commit)):
        raise GentkError(f"The stored commit of {repository} is invalid: {commit!r}.")
    return commit


def _require_ancestor(repository: str, commit: str, revision: str) -> None:
    """The Hub also serves the commits of pull requests, which anyone can open."""
    import huggingface_hub

    api = huggingface_hub.HfApi()
    if commit != api.model_info(repository, revision=revision).sha:
        history = api.list_repo_commits(repository, revision=revision)
        if commit not in {entry.commit_id for entry in history}:
            raise GentkError(
                f"The stored commit {commit} is not in the history of {repository}@{revision}."
                " Give the weights that the model was trained on with --base."
            )


@contextmanager
def _report_download(repository: str, revision: str | None) -> Iterator[None]:
    """Report progress, and translate the client's exceptions to `DownloadError`."""
    limit_hub_timeouts()
    try:
        with clock.exclude_download_time(), report_activity(f"downloading {repository}"):
            yield
    except GentkError:
        raise
    except Exception as error:  # the client's exceptions share no base class
        name = f"{repository}@{revision}" if revision else repository
        raise DownloadError(f"{name} could not be downloaded: {format_hub_error(error)}") from error


def _validate_file(path: Path) -> None:
    try:
        with safe_open(path, "numpy"):
            pass
    except SafetensorError as error:
        raise DownloadError(
            f"{path} is corrupt ({error}); delete {path.resolve()} to download it again"
        ) from error


def _get_commit(path: Path, filename: str) -> str:
    """The client stores a file at snapshots/COMMIT/`filename`."""
    return path.parents[filename.count("/")].name


def _list_causes(error: BaseException) -> list[BaseException]:
    return [error, *(_list_causes(error.__cause__) if error.__cause__ else ())]


def _get_response_status(error: BaseException) -> int | None:
    responses = (getattr(cause, "response", None) for cause in _list_causes(error))
    return next(filter(None, (getattr(one, "status_code", None) for one in responses)), None)
