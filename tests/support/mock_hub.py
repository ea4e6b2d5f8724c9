"""A loopback server with the Hub endpoints that the real clients use for downloads."""

import hashlib
import json
import re
import socket
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace
from urllib.parse import parse_qs, unquote, urlsplit

import datasets
import huggingface_hub
from huggingface_hub import constants
from huggingface_hub.utils import _http

_API_PATH = re.compile(
    r"/api/(?:datasets|models)/([^/]+/[^/]+)(?:/(revision|tree|paths-info|commits)/([^/]+)/?(.*))?"
)
_FILE_PATH = re.compile(r"(?:/datasets)?/([^/]+/[^/]+)/(resolve)/([^/]+)/(.*)")


class MockHub:
    def __init__(self):
        self.snapshots, self.heads, self.requests = {}, {}, []
        #: Path substring -> the status codes of the next matching requests.
        self.failures = {}
        self.serves_commits = True
        #: Repository -> the commits of its main branch.
        self.histories = {}

    def commit_files(self, repository, files):
        commit = hashlib.sha1(repr((repository, files)).encode()).hexdigest()
        self.snapshots[commit], self.heads[repository] = files, commit
        self.histories.setdefault(repository, []).append(commit)
        return commit

    def list_downloads(self, suffix):
        paths = (path for method, path in self.requests if method == "GET" and "/resolve/" in path)
        return sorted(path.rpartition("/")[2] for path in paths if path.endswith(suffix))

    def build_response(self, method, url, body):
        path = unquote(urlsplit(url).path)
        self.requests.append((method, path))
        for substring, statuses in self.failures.items():
            if substring in path and statuses:
                headers = {"X-Error-Message": "Invalid credentials in Authorization header"}
                return statuses[0], headers if statuses.pop(0) == 401 else {}, b""
        match = _API_PATH.fullmatch(path) or _FILE_PATH.fullmatch(path)
        if not match or match[1] not in self.heads:
            return 404, {"X-Error-Code": "RepoNotFound"}, b""
        repository, endpoint, revision, filename = match.groups()
        is_main = revision in (None, "main")
        commit = self.heads[repository] if is_main else revision
        if commit not in self.snapshots or not (is_main or self.serves_commits):
            return 404, {"X-Error-Code": "RevisionNotFound"}, b""
        files, headers = self.snapshots[commit], {"X-Repo-Commit": commit}
        if endpoint == "resolve":
            if filename not in files:
                return 404, headers | {"X-Error-Code": "EntryNotFound"}, b""
            content = files[filename]
            return 200, headers | {"ETag": hashlib.sha256(content).hexdigest()}, content
        entries = {}
        for name, content in files.items():
            entries[name] = {"type": "file", "path": name, "size": len(content), "oid": "0"}
            while name := name.rpartition("/")[0]:
                entries[name] = {"type": "directory", "path": name, "oid": "0"}
        result = {"id": repository, "sha": commit}
        if endpoint == "paths-info":
            result = [entries[name] for name in parse_qs(body)["paths"] if name in entries]
        elif endpoint == "commits":
            fields = {"authors": [], "date": "2020-01-01T00:00:00.000Z", "title": "", "message": ""}
            result = [fields | {"id": commit_id} for commit_id in self.histories[repository]]
        elif endpoint == "tree":
            if filename and entries.get(filename, {}).get("type") != "directory":
                return 404, {"X-Error-Code": "EntryNotFound"}, b""
            is_recursive, prefix = "recursive=true" in url.lower(), filename and f"{filename}/"
            result = [
                entry
                for name, entry in entries.items()
                if name.startswith(prefix) and (is_recursive or "/" not in name[len(prefix) :])
            ]
        return 200, {}, json.dumps(result).encode()


@contextmanager
def serve_mock_hub(monkeypatch, directory):
    """Point both clients at a new `MockHub`, with empty caches under `directory`."""
    hub = MockHub()

    class Handler(BaseHTTPRequestHandler):
        def handle_request(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
            status, headers, content = hub.build_response(self.command, self.path, body)
            self.send_response_only(status)
            for name, value in (headers | {"Content-Length": len(content)}).items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(b"" if self.command == "HEAD" else content)

        do_GET = do_HEAD = do_POST = handle_request

    resolve_host = socket.getaddrinfo

    def resolve_loopback(host, *arguments, **keywords):
        assert host == "127.0.0.1", f"unexpected request to {host}"
        return resolve_host(host, *arguments, **keywords)

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        endpoint = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setattr(socket, "getaddrinfo", resolve_loopback)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setenv("GENTK_CACHE", str(directory / "gentk"))
        monkeypatch.setattr(_http, "time", SimpleNamespace(**vars(_http.time) | {"sleep": float}))
        for name, value in {
            "ENDPOINT": endpoint,
            "HUGGINGFACE_CO_URL_TEMPLATE": endpoint + "/{repo_id}/resolve/{revision}/{filename}",
            "HF_HUB_OFFLINE": False,
            "HF_HUB_DISABLE_TELEMETRY": True,
            "HF_HUB_ETAG_TIMEOUT": 10**10,  # see `limit_hub_timeouts`
            "HF_HUB_DOWNLOAD_TIMEOUT": 10**10,
            "HF_HUB_CACHE": str(directory / "client"),
        }.items():
            monkeypatch.setattr(constants, name, value)
        for name, value in {
            "HF_ENDPOINT": endpoint,
            "HF_HUB_OFFLINE": False,
            "HF_UPDATE_DOWNLOAD_COUNTS": False,
            "USE_PARQUET_EXPORT": False,
        }.items():
            monkeypatch.setattr(datasets.config, name, value)
        huggingface_hub.close_session()
        huggingface_hub.HfFileSystem.clear_instance_cache()
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield hub
        finally:
            server.shutdown()
