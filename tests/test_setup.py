"""scripts/setup on a machine without Python 3.13, among scripted programs."""

import shutil
import subprocess

import pytest

from .support.programs import ROOT

PYTHON = """
echo "python $*" >> "$HOME/log"
if [ "$1 $2" = "-m venv" ]; then mkdir -p .venv/bin && cp "$0" .venv/bin/python; fi
"""
UV = """
echo "uv $*" >> "$HOME/log"
case $2 in
  install) cp "$HOME/python" "$HOME/from-uv" ;;
  find) [ -e "$HOME/from-uv" ] && echo "$HOME/from-uv" ;;
esac
"""
CONDA = """
echo "conda $*" >> "$HOME/log"
echo "Solving..."
while [ "$1" != --prefix ]; do shift; done
mkdir -p "$2/bin" && cp "$HOME/python" "$2/bin/python"
"""
FAILING = "exit 1"


@pytest.fixture
def setup(tmp_path):
    """Runs it with these programs on PATH. Returns how it ended, and what the programs were asked."""
    project, programs, log = tmp_path / "a checkout", tmp_path / "bin", tmp_path / "log"
    shutil.copytree(ROOT / "scripts", project / "scripts")
    for name in ("pyproject.toml", "requirements.txt", "setup.py"):
        (project / name).touch()
    programs.mkdir()
    for name in ("bash", "cat", "cksum", "cp", "dirname", "mkdir", "rm", "tee"):
        (programs / name).symlink_to(shutil.which(name))

    def write(path, script):
        path.write_text(f"#!/usr/bin/env bash\n{script}")
        path.chmod(0o755)

    def run(**scripts):
        write(tmp_path / "python", PYTHON)
        for name, script in ({"python3": FAILING} | scripts).items():
            write(programs / name, script)
        log.write_text("")
        shutil.rmtree(project / ".venv", ignore_errors=True)
        env = {"PATH": str(programs), "HOME": str(tmp_path)}
        done = subprocess.run([project / "scripts/setup"], env=env, capture_output=True, text=True)
        assert done.stdout == ""
        return done, log.read_text()

    return run


def test_the_machines_own_python_comes_first(setup):
    done, asked = setup(python3=PYTHON, uv=UV, conda=CONDA)
    assert done.returncode == 0
    assert "uv python install" not in asked
    assert "conda" not in asked


def test_uv_gets_it(setup):
    done, asked = setup(uv=UV, conda=CONDA)
    assert done.returncode == 0, done.stderr
    assert "uv python install 3.13" in asked
    assert "python -m pip install" in asked
    assert "conda" not in asked


@pytest.mark.parametrize("conda", ["micromamba", "mamba", "conda"])
def test_conda_gets_it_once_and_from_conda_forge_alone(setup, conda):
    done, asked = setup(**{conda: CONDA})
    assert done.returncode == 0, done.stderr
    assert "--override-channels --channel conda-forge python=3.13" in asked
    assert "python -m pip install" in asked
    done, asked = setup()
    assert done.returncode == 0
    assert "conda" not in asked


def test_conda_is_tried_if_uv_fails(setup):
    done, asked = setup(uv=FAILING, conda=CONDA)
    assert done.returncode == 0, done.stderr
    assert "conda create" in asked


@pytest.mark.parametrize("programs", [{}, {"uv": FAILING, "conda": FAILING}], ids=["none", "failing"])
def test_otherwise_it_says_what_to_install(setup, programs):
    done, asked = setup(**programs)
    assert done.returncode == 1
    assert "Python 3.13 is needed" in done.stderr
    assert "pip" not in asked
