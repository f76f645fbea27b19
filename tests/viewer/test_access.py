"""What the server refuses, and the view command."""

import os
import shutil
import signal
import socket
import subprocess
import sys
from pathlib import Path
from urllib.parse import quote, urlsplit

import psutil
import pytest

from tests.viewer.helpers import HOSTILE_NAME, Client

FILE_ENDPOINTS = ("thumbnail", "details", "frame", "contrast", "jpeg", "original")


@pytest.fixture
def endpoint_paths(client):
    file_paths = [f"files/{client.ids_by_name['IMG_2.jpg']}/{endpoint}" for endpoint in FILE_ENDPOINTS]
    return ["", "main.js", "catalog", "descriptions", *file_paths]


@pytest.fixture
def served_directory(tmp_path):
    """A directory with one file. Its sibling, whose name starts with the same characters, has a secret file."""
    for directory_name, text in (("served", "public"), ("served-not", "secret")):
        (tmp_path / directory_name / "sub").mkdir(parents=True)
        (tmp_path / directory_name / "sub/a.txt").write_text(text)
    return tmp_path / "served"


def test_every_endpoint_requires_the_token(client, endpoint_paths):
    invalid_prefixes = [
        "/",
        "//",
        client.prefix[:-2] + "/",
        client.prefix[:-1] + "x/",
        client.prefix.swapcase(),
        "/%ff/",
    ]

    for path in endpoint_paths:
        assert client.request_path(path).status == 200
        for prefix in invalid_prefixes:
            response = client.send_request(prefix + path)
            assert response.status == 403
            assert client.prefix[1:-1].encode() not in response.body


@pytest.mark.parametrize(
    "host", ["example.com", "example.com:{port}", "127.0.0.1.example.com:{port}", "localhost:1", "127.0.0.1", ""]
)
def test_other_host_header_is_refused(client, endpoint_paths, host):
    statuses = {client.request_path(path, Host=host.format(port=client.port)).status for path in endpoint_paths}

    assert statuses <= {400, 403}


def test_localhost_is_accepted(client):
    assert client.request_path("", Host=f"localhost:{client.port}").status == 200


def test_launch_url_redirects_once_and_tokens_are_random(start_server, archive, server):
    new_server = start_server(archive)
    client = Client(new_server.url)
    launch_path = urlsplit(new_server.launch_url).path

    assert client.send_request(launch_path).headers["Location"] == client.prefix
    assert client.send_request(launch_path).status == 403
    assert client.send_request(urlsplit(server.url).path).status == 403


def test_paths_outside_the_directory_are_refused(serve_path, served_directory):
    client = serve_path(served_directory)
    secret_path = served_directory.with_name("served-not") / "sub/a.txt"

    for path in ("../served-not/sub/a.txt", str(secret_path), "../catalog.py", "sub/a.txt"):
        for target in (path, quote(path, safe=""), f"files/{quote(path, safe='')}/original", f"files/{path}/original"):
            assert client.request_path(target).status == 404


def test_links_to_the_outside_and_special_files_are_not_listed(serve_path, served_directory):
    (served_directory / "file-link").symlink_to("../served-not/sub/a.txt")
    (served_directory / "directory-link").symlink_to("../served-not")
    (served_directory / "inner-link").symlink_to("sub/a.txt")
    (served_directory / "cycle").symlink_to(".")
    (served_directory / "broken-link").symlink_to("broken-link")
    (served_directory / ".hidden").write_text("hidden")
    (served_directory / "sub/imgcompress-manifest.jsonl").write_text("")
    os.mkfifo(served_directory / "pipe.lrk")

    client = serve_path(served_directory)

    assert sorted(client.ids_by_name) == ["a.txt", "inner-link"]
    assert client.request_file("inner-link", "original").body == b"public"


@pytest.mark.parametrize("replaced_path", ["sub", "sub/a.txt"])
def test_link_created_after_the_scan_is_refused(serve_path, served_directory, tmp_path, replaced_path):
    client = serve_path(served_directory)
    (served_directory / replaced_path).rename(tmp_path / "moved")
    (served_directory / replaced_path).symlink_to(tmp_path / "served-not" / replaced_path)

    assert {client.request_file("a.txt", endpoint).status for endpoint in FILE_ENDPOINTS} == {404}


def test_single_file_does_not_expose_its_directory(serve_path, archive, client):
    file_client = serve_path(archive / "svd.lrk")

    assert list(file_client.ids_by_name) == ["svd"]
    assert file_client.request_path(f"files/{client.ids_by_name['notes.html']}/original").status == 404


def test_downloads_are_attachments_with_encoded_names(client, serve_path, served_directory):
    headers = client.request_file("notes.html", "original").headers
    (served_directory / os.fsdecode(b"a\r\nX-Injected: 1\xff")).write_text("")
    odd_client = serve_path(served_directory)
    odd_name = "a\\x0d\\x0aX-Injected: 1\\xff"

    assert headers["Content-Type"] == "application/octet-stream"
    assert headers["X-Content-Type-Options"] == "nosniff"
    assert headers["Content-Security-Policy"].startswith("default-src 'none'")
    assert client.request_file(HOSTILE_NAME, "original").headers.get_filename() == HOSTILE_NAME
    assert odd_client.request_file(odd_name, "original").headers.get_filename() == odd_name


def test_command_listens_on_loopback_writes_nothing_and_stops_on_signal(archive, tmp_path):
    directory = shutil.copytree(archive, tmp_path / "archive")

    def list_mtimes():
        return {path: path.stat().st_mtime_ns for path in [directory, *directory.rglob("*")]}

    mtimes = list_mtimes()
    arguments = [sys.executable, "-m", "imgcompress", "view", str(directory), "--no-browser"]
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            client = Client(process.stdout.readline().strip())
            statuses = {client.request_file(name, end).status for name in client.ids_by_name for end in FILE_ENDPOINTS}
            connections = psutil.Process(process.pid).net_connections()
        finally:
            process.send_signal(signal.SIGINT)
        stderr = process.stderr.read()

    assert {connection.laddr.ip for connection in connections} == {"127.0.0.1"}
    assert statuses == {200, 422}
    assert list_mtimes() == mtimes
    assert process.returncode == 128 + signal.SIGINT
    assert len(stderr.splitlines()) == 1


def test_command_opens_the_browser_without_the_token(run_cli, monkeypatch):
    opened_urls = []

    def record_url_and_exit(url):
        opened_urls.append(url)
        sys.exit(0)

    monkeypatch.setattr("webbrowser.open", record_url_and_exit)

    printed_url = urlsplit(run_cli("view .").stdout.strip())

    (opened_url,) = map(urlsplit, opened_urls)
    assert opened_url.netloc == printed_url.netloc
    assert opened_url.path != printed_url.path


def test_missing_path_and_used_port_are_one_line_errors(run_cli):
    with socket.create_server(("127.0.0.1", 0)) as server_socket:
        _, port = server_socket.getsockname()
        port_result = run_cli(f"view . --no-browser --port {port}")
    path_result = run_cli("view missing --no-browser")

    assert (port_result.exit_code, path_result.exit_code) == (1, 1)
    assert port_result.stderr.startswith(f"Error: cannot listen on port {port}: Address already in use")
    assert path_result.stderr == "Error: missing: cannot be read: No such file or directory\n"
    assert not Path("missing").exists()
