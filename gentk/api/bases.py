"""Resolving a plugin's pretrained bases to local directories, and building its network on them.

A model file identifies a base by the digest of its weights, and never selects a path or a
repository. Those come from the plugin, from `--base`, or from this user's earlier `--base`.
"""

import hashlib
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from torch import nn

from gentk.data import get_cache_directory
from gentk.downloads import download_snapshot, parse_hub_reference, pin_commits
from gentk.errors import GentkError
from gentk.plugin.spec import ModelSpec, TrainOptions
from gentk.progress import report_activity
from gentk.registry.discovery import ModelPlugin
from gentk.runs.directory import write_atomically
from gentk.runs.metadata import RunMetadata
from gentk.runs.serialization import exclude_frozen_parameters

_DIGEST_PATTERN = re.compile(r"[0-9a-f]{64}")


def resolve_bases(
    spec: ModelSpec, flags: Sequence[str], metadata: RunMetadata, *, compute_digests: bool
) -> dict[str, Path]:
    """Return the directory of every base, and add those that `metadata` lacks to it.

    `flags` are the values of `--base`. Without `compute_digests`, a declared base is not hashed.
    """
    overrides = _parse_base_flags(spec, flags)
    directories = {}
    for name, base in spec.bases.items():
        stored = metadata.bases.get(name)
        if name in overrides:
            directory, source = _open_override(overrides[name])
            digest = _compute_digest(directory)
            if stored and digest != stored["digest"]:
                raise GentkError(
                    f"--base {overrides[name]} has other weights than the base '{name}' that"
                    " the model was trained on."
                )
            _register_directory(digest, directory)
            metadata.bases.setdefault(name, {"source": source, "digest": digest})
        elif stored and (registered := _find_registered_directory(stored["digest"])):
            directory = registered
        elif stored and stored["source"] != "declared":
            origin = "a local directory" if stored["source"] == "local" else stored["source"]
            raise GentkError(
                f"The model was trained on the base {origin}, not on {base.repository}, which"
                f" {spec.name} declares. If you trust it, give it with --base {name}=SOURCE."
            )
        else:
            with pin_commits(metadata.weight_commits):
                directory = download_snapshot(base.repository, base.revision, base.exclude)
            if compute_digests and not stored:
                metadata.bases[name] = {"source": "declared", "digest": _compute_digest(directory)}
        directories[name] = directory
    return directories


def build_network(
    plugin: ModelPlugin, options: TrainOptions, metadata: RunMetadata, bases: Mapping[str, Path]
) -> nn.Module:
    """Call `gentk_build`. The result's state dict omits the frozen parameters of its bases."""
    network: nn.Module = plugin.hook.gentk_build(
        options=options, assets=metadata.assets, bases=dict(bases)
    )
    if not isinstance(network, nn.Module):
        raise GentkError(f"gentk_build must return a torch module, not {type(network).__name__}.")
    for name, child in network.named_children():
        if name in bases:
            exclude_frozen_parameters(child)
    return network


def list_weight_files(directory: Path) -> list[Path]:
    return sorted(directory.rglob("*.safetensors"))


def _parse_base_flags(spec: ModelSpec, flags: Sequence[str]) -> dict[str, str]:
    """Return base name -> source."""
    if flags and not spec.bases:
        raise GentkError(f"--base has no effect: {spec.name} has no pretrained base.")
    overrides = {}
    for flag in flags:
        name, _, source = flag.partition("=")
        if name not in spec.bases or not source:
            if len(spec.bases) > 1:
                raise GentkError(
                    f"--base must be NAME=SOURCE, with a NAME among {', '.join(spec.bases)},"
                    f" not {flag!r}."
                )
            (name,), source = spec.bases, flag
        if name in overrides:
            raise GentkError(f"--base sets '{name}' twice.")
        overrides[name] = source
    return overrides


def _open_override(source: str) -> tuple[Path, str]:
    """Return the directory of a `--base` source, and its description for `RunMetadata.bases`."""
    if reference := parse_hub_reference(source):
        with pin_commits({}):
            directory = download_snapshot(*reference)
        description = f"hub:{reference[0]}@{directory.name}"
    else:
        directory, description = Path(source).expanduser().absolute(), "local"
        if not directory.is_dir():
            raise GentkError(f"--base {source} is neither a directory nor hub:OWNER/NAME.")
    if not list_weight_files(directory):
        raise GentkError(f"--base {source} has no safetensors file. Other weights are not loaded.")
    return directory, description


def _compute_digest(directory: Path) -> str:
    digest = hashlib.sha256()
    with report_activity("hashing the base"):
        for path in list_weight_files(directory):
            with path.open("rb") as file:
                digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()


def _register_directory(digest: str, directory: Path) -> None:
    (registry := get_cache_directory() / "bases").mkdir(parents=True, exist_ok=True)
    write_atomically(registry / digest, os.fsencode(directory))


def _find_registered_directory(digest: str) -> Path | None:
    """Return the directory of an earlier `--base`, if its weights still have `digest`."""
    entry = get_cache_directory() / "bases" / digest
    if not (_DIGEST_PATTERN.fullmatch(digest) and entry.is_file()):
        return None
    directory = Path(os.fsdecode(entry.read_bytes()))
    return directory if _compute_digest(directory) == digest else None
