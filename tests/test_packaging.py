"""The last commit installs outside the checkout, and runs the README's examples."""

import re
import shutil
import subprocess
import sys
import venv
import zipfile
from pathlib import Path

import pytest

pytestmark = pytest.mark.large
ROOT = Path(__file__).parents[1]


def example(language):
    return re.search(rf"(?s)```{language}\n(.*?)```", (ROOT / "README.md").read_text())[1]


def run(*command, cwd):
    return subprocess.run(command, cwd=cwd, check=True, stdout=subprocess.PIPE, text=True).stdout


def test_from_git_and_from_a_wheel(tmp_path):
    venv.create(tmp_path / "venv", with_pip=True)
    python, pip = tmp_path / "venv/bin/python", tmp_path / "venv/bin/pip"
    script = example("python") + "import primfuse; print(primfuse.statistics().graphs_run, primfuse.__file__)"

    def check():
        *_, graphs_run, path = run(python, "-c", script, cwd=tmp_path).split()
        assert graphs_run == "1" and Path(path).is_relative_to(tmp_path)

    run(pip, "install", "--no-compile", f"git+{ROOT.as_uri()}", "torch", cwd=tmp_path)
    check()
    run(pip, "uninstall", "--yes", "primfuse", cwd=tmp_path)
    run(sys.executable, "-m", "pip", "wheel", "--no-deps", f"git+{ROOT.as_uri()}", cwd=tmp_path)
    (wheel,) = tmp_path.glob("*.whl")
    assert {"LICENSE-MIT", "LICENSE-APACHE"} <= {Path(own).name for own in zipfile.ZipFile(wheel).namelist()}
    run(pip, "install", wheel, cwd=tmp_path)
    check()


def test_a_crate_that_depends_on_the_git_url(tmp_path):
    run("cargo", "init", "--name", "user", "--vcs", "none", cwd=tmp_path)
    run("cargo", "add", "primfuse", "--git", ROOT.as_uri(), cwd=tmp_path)
    (tmp_path / "src/main.rs").write_text(
        f"fn main() -> primfuse::Result<()> {{\n{example('rust')}Ok(())\n}}\n"
    )
    shutil.copy(ROOT / "crates/primfuse/tests/samples/classifier.pt2", tmp_path)
    probabilities = re.findall(r"[\d.e-]+", run("cargo", "run", cwd=tmp_path))
    assert len(probabilities) == 6 and sum(map(float, probabilities)) == pytest.approx(2)
