"""Downloads, from a stand-in for the Hugging Face Hub on the loopback interface."""

import http.server
import threading

import pytest

OLD = "a" * 40
NEW = "b" * 40
FETCH = """
import sys
import ipuflow as ipu
from ipuflow.llm.hub import model_file

for names in sys.argv[1:]:
    try:
        print(model_file("owner/model", *names.split()).read_text())
    except ipu.Error as error:
        print(error)
"""


class Hub(http.server.BaseHTTPRequestHandler):
    """Each file holds the commit that it came from. The branch moves on after the first download."""

    def do_GET(self):
        *_, revision, name = self.path.partition("?")[0].split("/")
        commit = revision if revision in (OLD, NEW) else self.server.head
        status = 200 if name in ("config", "weights", "flaky") else 404
        if self.command == "GET" and name == "flaky":
            status = 507
        self.send_response(status)
        self.send_header("X-Repo-Commit", commit)
        self.send_header("ETag", f'"{commit}{name}"')
        self.send_header("Content-Length", len(commit))
        if status == 404:
            self.send_header("X-Error-Code", "EntryNotFound")
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(commit.encode())
            if name == "config":
                self.server.head = NEW

    do_HEAD = do_GET  # noqa: N815

    def log_message(self, *arguments):
        pass


@pytest.fixture
def endpoint():
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.head = OLD
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_all_files_come_from_one_commit_and_a_failure_keeps_its_cause(project, endpoint):
    home = str(project.folder / "hub")
    project.environment |= {"HF_ENDPOINT": endpoint, "HF_HOME": home, "HF_HUB_CACHE": home, "HF_HUB_OFFLINE": "0"}
    project.environment |= {
        "HF_HUB_DISABLE_IMPLICIT_TOKEN": "1",
        "HF_HUB_DISABLE_TELEMETRY": "1",
        "no_proxy": "127.0.0.1",
    }
    printed = project.python("-c", FETCH, "config", "absent weights", "flaky weights", "absent")
    config, weights, flaky, absent = printed.stdout.replace(endpoint, "").splitlines()
    assert config == weights == OLD
    assert "cannot download flaky" in flaky
    assert "507" in flaky
    assert "owner/model has no absent" in absent

    project.environment["HF_HUB_OFFLINE"] = "1"
    assert project.python("-c", FETCH, "absent weights").stdout.split() == [OLD]
