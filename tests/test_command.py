"""The Python package runs the command line, whose own tests are in Rust."""

import json
import subprocess
import sys

from primfuse import _native


def run(*arguments):
    return subprocess.run([sys.executable, *arguments], capture_output=True, text=True)


def test_ops_lists_the_table_without_importing_torch():
    listing = run("-X", "importtime", "-m", "primfuse", "ops", "--json")
    assert listing.returncode == 0
    assert [entry["name"] for entry in json.loads(listing.stdout)] == list(_native.operators())
    imported = {line.split()[-1] for line in listing.stderr.splitlines()}
    assert "primfuse._native" in imported and "torch" not in imported


def test_a_failure_is_one_line_and_a_status():
    listing = run("-m", "primfuse", "ops", "teleport")
    assert (listing.returncode, listing.stderr) == (1, 'error: no operator matches "teleport"\n')
