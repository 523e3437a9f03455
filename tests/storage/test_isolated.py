"""Scenarios that need Linux namespaces of their own: a network with only loopback, and a disk."""

import os
import subprocess
import sys

import pytest

from tests import helpers

UNSHARE = ["unshare", "--map-root-user", "--net", "--mount"]


def run_isolated(module, unbroken, scratch, probe):
    try:
        subprocess.run([*UNSHARE, *probe], check=True, capture_output=True, text=True)
    except (OSError, subprocess.CalledProcessError) as error:
        pytest.skip(f"this machine gives no private namespaces: {getattr(error, 'stderr', error)}")
    # With no home and none of the cloud's variables, no client can find a real account.
    clouds = ("GOOGLE_", "CLOUDSDK_", "GCS", "FSSPEC_")
    env = {key: value for key, value in os.environ.items() if not key.startswith(clouds)}
    process = subprocess.Popen(
        [*UNSHARE, sys.executable, "-m", f"tests.storage.{module}", unbroken, scratch],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        cwd=helpers.ROOT,
        env=env | {"HOME": str(scratch)},
    )
    print(helpers.finish(process, timeout=900))


def test_a_run_in_a_bucket_survives_a_kill_and_failing_requests(tiny_run, tmp_path):
    only_loopback = "import socket; assert len(socket.if_nameindex()) == 1, 'it has other devices'"
    run_isolated("in_a_bucket", tiny_run, tmp_path, [sys.executable, "-c", only_loopback])


def test_a_full_disk_ends_the_run_at_each_write_and_it_resumes(tiny_run, tmp_path):
    run_isolated("on_a_full_disk", tiny_run, tmp_path, ["mount", "-t", "tmpfs", "tmpfs", tmp_path])
