"""Builds the guest's disk: Debian 12, an operator with sudo, OpenCode, and this checkout installed with pipx."""

import os
import shutil
import subprocess
import sys
from hashlib import sha256
from pathlib import Path

from band_opencode.standins.opencode import SWITCHES

ROOT = Path(__file__).parents[2]
CACHE = ROOT / ".tools/vm"
OPERATOR = "olive"
DISK_SIZE = "4G"
PACKAGES = """
acl bubblewrap ca-certificates dbus-user-session git jq libpam-systemd openssh-server pipx procps ripgrep sudo
systemd-sysv udev
"""
NO_MODELS = "/usr/local/share/no-models.json"  # OpenCode's own list of hosted models is slow to load
OFFLINE = " ".join(
    [
        *(f"{name}={value}" for name, value in SWITCHES.items()),
        "npm_config_offline=true",
        f"OPENCODE_MODELS_PATH={NO_MODELS}",
    ]
)
NEEDED = ("mmdebstrap", "mkfs.ext4", "linux.uml", "ssh")
HOW_TO_GET_THEM = "apt install mmdebstrap e2fsprogs user-mode-linux openssh-client"

SERIAL_LOGIN = """
[Unit]
After=systemd-user-sessions.service systemd-logind.service
[Service]
RuntimeDirectory=sshd
ExecStart=sh -c 'exec </dev/ttyS0 >/dev/ttyS0 3<>/dev/ttyS1; stty raw -echo; stty raw -echo <&3; echo ready; \\
    tee /dev/ttyS1 | /usr/sbin/sshd -i'
[Install]
WantedBy=multi-user.target
"""
# This runs in a chroot, which is several times faster than the guest.
SET_UP = f"""
echo guest > /etc/hostname
echo '127.0.0.1 localhost guest' > /etc/hosts
echo '/dev/ubda / ext4 defaults 0 0' > /etc/fstab
echo '{{}}' > {NO_MODELS}
: > /etc/resolv.conf
printf '%s\\n' {OFFLINE} > /etc/environment
echo 'DefaultEnvironment={OFFLINE}' | tee -a /etc/systemd/system.conf >> /etc/systemd/user.conf
systemctl enable serial-login
systemctl mask ssh.service getty.target apt-daily.timer apt-daily-upgrade.timer e2scrub_reap.service
useradd --create-home --shell /bin/bash {OPERATOR}
echo '{OPERATOR} ALL=(ALL:ALL) NOPASSWD: ALL' > /etc/sudoers.d/operator
install -D -m 644 /opt/given/key.pub /home/{OPERATOR}/.ssh/authorized_keys
ln -s ../lib/node_modules/opencode-ai/bin/opencode.exe /usr/local/bin/opencode
su - {OPERATOR} -c 'PIP_NO_INDEX=1 PIP_FIND_LINKS=/opt/given/wheels pipx install /opt/given/band_opencode-*.whl'
"""


def build(folder):
    """Leaves `disk` and the operator's SSH `key` in the folder."""
    if os.geteuid() != 0 or not all(map(shutil.which, NEEDED)):
        raise RuntimeError(f"Building the guest needs root, and: {HOW_TO_GET_THEM}")
    tree = folder / "tree"
    given = tree / "opt/given"
    given.mkdir(parents=True)
    run("tar", "--extract", "--numeric-owner", "--file", debian(), "--directory", tree)
    run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / "key")
    shutil.copy(folder / "key.pub", given)
    shutil.copytree(wheels(), given / "wheels")
    run(sys.executable, "-m", "hatchling", "build", "--target", "wheel", "--directory", given, cwd=ROOT)
    program = tree / "usr/local/lib/node_modules/opencode-ai/bin/opencode.exe"
    program.parent.mkdir(parents=True)
    shutil.copy(shutil.which("opencode"), program)
    (tree / "etc/systemd/system/serial-login.service").write_text(SERIAL_LOGIN)
    run("chroot", tree, "sh", "-ec", SET_UP, env={"PATH": "/usr/sbin:/usr/bin"})
    run("mkfs.ext4", "-q", "-E", "lazy_itable_init=0", "-d", tree, folder / "disk", DISK_SIZE)
    shutil.rmtree(tree)


def debian():
    def make(path):
        run("mmdebstrap", "--variant=apt", "--format=tar", f"--include={','.join(PACKAGES.split())}", "bookworm", path)

    return cached("debian", PACKAGES, make)


def wheels():
    def make(path):
        for_the_guest = ("--python-version", "3.11", "--only-binary", ":all:", "--constraint", "constraints.txt")
        of_pipx = ("pip", "setuptools", "wheel")
        run(sys.executable, "-m", "pip", "download", "-q", *for_the_guest, "--dest", path, ".", *of_pipx, cwd=ROOT)

    return cached("wheels", (ROOT / "constraints.txt").read_text(), make)


def cached(name, recipe, make):
    path = CACHE / f"{name}-{sha256(recipe.encode()).hexdigest()[:12]}"
    if not path.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        make(path.with_suffix(".partial"))
        path.with_suffix(".partial").rename(path)
    return path


def run(*command, **options):
    subprocess.run(command, check=True, stdin=subprocess.DEVNULL, **options)
