"""The HTTP server: Gradio, with gentk's own routes for uploads and downloads."""

import contextlib
import io
import signal
import socket
import tempfile
import zipfile
from collections.abc import Callable, Sequence
from pathlib import Path

import gradio as gr
import uvicorn
from fastapi import FastAPI, HTTPException, Request, Response
from starlette.concurrency import run_in_threadpool

from gentk.errors import GentkError
from gentk.plugin.options import OptionValues
from gentk.ui.access import AccessMiddleware, is_loopback
from gentk.ui.application import build_blocks
from gentk.ui.catalog import RunCatalog
from gentk.ui.rendering import read_asset
from gentk.ui.sessions import MAX_UPLOAD_BYTES, SessionStore
from gentk.ui.training_page import TrainingPage

_DEFAULT_PORTS = range(7860, 7960)


class _Server(uvicorn.Server):
    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        """An open page's event streams never end, and cancelling them would log tracebacks."""
        for connection in list(self.server_state.connections):
            connection.transport.abort()
        await super().shutdown(sockets)


def run_server(
    references: Sequence[str],
    *,
    host: str,
    port: int | None,
    password: str | None,
    hardware: OptionValues,
    on_ready: Callable[[str], None],
) -> None:
    """Serve until SIGINT or SIGTERM. `on_ready` receives the URL once connections are accepted."""
    if not (is_loopback(host) or password):
        raise GentkError(
            f"--host {host} lets other machines connect, so it requires --password or"
            " GENTK_PASSWORD."
        )
    with contextlib.ExitStack() as stack:
        listener = stack.enter_context(_open_socket(host, port))
        # uvicorn raises the signal again after it has shut down, and the cleanup must still run.
        for signum in (signal.SIGTERM, getattr(signal, "SIGHUP", signal.SIGTERM)):
            if signal.getsignal(signum) == signal.SIG_DFL:  # nohup ignores SIGHUP
                signal.signal(signum, signal.default_int_handler)
                stack.callback(signal.signal, signum, signal.SIG_DFL)
        stack.enter_context(contextlib.suppress(KeyboardInterrupt))
        directory = Path(
            stack.enter_context(
                tempfile.TemporaryDirectory(prefix="gentk-serve-", ignore_cleanup_errors=True)
            )
        )
        catalog, training = RunCatalog(references, hardware, directory), TrainingPage(hardware)
        stack.callback(catalog.stop_worker)
        stack.callback(_stop_training, training)
        for reference in reversed(references):  # so that an invalid one is reported here
            catalog.open_model(reference)
        app = _build_app(catalog, SessionStore(directory), training)
        config = uvicorn.Config(
            AccessMiddleware(app, password),
            log_level="warning",
            ws="none",
            timeout_graceful_shutdown=5,
        )
        address, bound_port = listener.getsockname()[:2]
        name = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(address, address)
        on_ready(f"http://{f'[{name}]' if ':' in name else name}:{bound_port}/")
        _Server(config).run([listener])


def _open_socket(host: str, port: int | None) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    for candidate in _DEFAULT_PORTS if port is None else [port]:
        try:
            return socket.create_server((host, candidate), family=family)
        except OSError as error:
            reason = str(error.strerror).partition(" (")[0]
    raise GentkError(f"Cannot listen on --host {host} --port {candidate}: {reason}.")


def _stop_training(training: TrainingPage) -> None:
    if training.process:
        training.process.request_stop()
        training.process.wait_for_exit()


def _build_app(catalog: RunCatalog, sessions: SessionStore, training: TrainingPage) -> FastAPI:
    app = FastAPI(openapi_url=None)

    @app.post("/sessions/{session_id}/uploads")
    async def upload_image(session_id: str, name: str, request: Request) -> dict[str, object]:
        content = bytearray()
        async for chunk in request.stream():
            content += chunk
            if len(content) > MAX_UPLOAD_BYTES:
                raise HTTPException(413, f"An upload is at most {MAX_UPLOAD_BYTES // 10**6} MB.")
        try:
            session = sessions.open_session(session_id)
            return (await run_in_threadpool(session.add_upload, name, bytes(content))).to_json()
        except GentkError as error:
            raise HTTPException(400, str(error)) from error

    @app.get("/sessions/{session_id}/results/{name}")
    def download_results(session_id: str, name: str) -> Response:
        session = sessions.find_session(session_id)
        directory = session.result_directory if session else None
        if not directory or directory.name != name:
            raise HTTPException(404, "This result has been deleted. Sample it again.")
        with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
            for path in sorted(directory.rglob("*")):
                archive.write(path, path.relative_to(directory))
        headers = {"Content-Disposition": 'attachment; filename="gentk-results.zip"'}
        return Response(content.getvalue(), headers=headers, media_type="application/zip")

    theme = gr.themes.Default(
        primary_hue="indigo",
        neutral_hue="slate",
        radius_size="lg",
        font=["system-ui", "sans-serif"],
        font_mono=["ui-monospace", "monospace"],
    )
    gr.mount_gradio_app(
        app,
        build_blocks(catalog, sessions, training),
        "/",
        theme=theme,
        # The `css` argument would split :has() and :not() at their commas.
        head=f"<style>{read_asset('style.css')}</style><script>{read_asset('results.js')}</script>",
        footer_links=[],
        run_history=False,
        show_error=False,
        ssr_mode=False,
        enable_monitoring=False,
        pwa=False,
        mcp_server=False,
    )
    return app
