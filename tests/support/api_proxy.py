"""Stands between the operator and the test cluster's API server, and misbehaves on request."""

import json
import secrets
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import requests

from tests.support.waiting import free_port

_PLUGIN_API = "client.authentication.k8s.io/v1"
_GONE = {"type": "ERROR", "object": {"kind": "Status", "code": 410, "reason": "Expired"}}


class ApiProxy:
    def __init__(self, upstream, folder):
        self.mode = "normal"  # or throttling, or down
        self.epoch = 0  # a watch from an earlier epoch stays open and silent
        self.expired = 0  # so many epochs' watches are told that they are too old
        self.writes, self.refusals = [], 0
        self._credential = folder / "credential.json"  # what the kubeconfig's exec plugin prints
        self.expire_token()
        self._upstream = upstream
        relay = self._relay

        class Handler(BaseHTTPRequestHandler):
            def serve(self):
                with suppress(OSError):
                    relay(self)

            do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = serve

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", port := free_port()), Handler)
        self.kubeconfig = folder / f"kubeconfig-{port}"
        plugin = {"apiVersion": _PLUGIN_API, "command": "cat", "args": [str(self._credential)]}
        config = {
            "current-context": "it",
            "clusters": [{"name": "it", "cluster": {"server": f"http://127.0.0.1:{port}"}}],
            "users": [{"name": "it", "user": {"exec": plugin}}],
            "contexts": [{"name": "it", "context": {"cluster": "it", "user": "it"}}],
        }
        self.kubeconfig.write_text(json.dumps(config))

    def expire_token(self):
        """Every token so far is refused from now on, and the plugin gives a new one."""
        self._token = secrets.token_hex(8)
        credential = {"apiVersion": _PLUGIN_API, "kind": "ExecCredential"}
        self._credential.write_text(json.dumps(credential | {"status": {"token": self._token}}))

    def _relay(self, request):
        body = request.rfile.read(int(request.headers.get("Content-Length", 0)))
        if request.headers.get("Authorization") != f"Bearer {self._token}":
            request.send_error(401)
            return
        if self.mode in ("down", "throttling"):
            self.refusals += 1
            if self.mode == "throttling":
                request.send_error(429)
            return
        if request.command != "GET":
            self.writes.append(request.path)
        headers, epoch = {"Content-Type": request.headers.get("Content-Type")}, self.epoch
        url = self._upstream + request.path
        with requests.request(
            request.command, url, data=body, headers=headers, stream=True
        ) as reply:
            request.send_response(reply.status_code)
            request.send_header("Content-Type", "application/json")
            request.end_headers()
            if "watch=true" not in request.path:
                request.wfile.write(reply.content)
                return
            for line in reply.iter_lines(chunk_size=None):
                if epoch < self.expired:
                    request.wfile.write(json.dumps(_GONE).encode() + b"\n")
                if epoch < self.expired or self.mode == "down":
                    return
                if epoch == self.epoch:
                    request.wfile.write(line + b"\n")
        if epoch != self.epoch:
            request.rfile.read(1)  # not even the end gets through

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()
