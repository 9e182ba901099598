"""What goes into the package, by git's rules, which are those that azd follows."""

import subprocess

from ..support.programs import ROOT

PACKAGES = ".python_packages/lib/site-packages"
KEPT = [
    "function_app.py",
    "shared/calls/audit.py",
    *(
        f"{PACKAGES}/some/{name}"
        for name in ("docs/a.py", "tests/a.py", "build/a.py", "setup.py", ".libs/a.so", "a.md")
    ),
]
LEFT_OUT = [
    ".env",
    ".azure/dev/.env",
    ".state/secret.key",
    "local.settings.json",
    "gateway_env/pyvenv.cfg",  # azd makes this one.
    "tests/conftest.py",
    "shared/cli/smoke.py",
    "shared/__pycache__/a.pyc",
]


def test_prebuilt_packages_go_in_whole_and_local_files_stay_out(tmp_path):
    for name in KEPT + LEFT_OUT:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    subprocess.run(["git", "init", "--quiet"], cwd=tmp_path, check=True)
    command = ["git", "ls-files", "--others", f"--exclude-from={ROOT / '.funcignore'}"]
    assert set(subprocess.check_output(command, cwd=tmp_path, text=True).splitlines()) == set(KEPT)
