"""What a command reaches through the proxy, in the real bubblewrap. Every name leads to the test's own listener."""

import asyncio
import io
import json
import shutil
import socket
import ssl
import tarfile
import zipfile
from base64 import b64encode
from contextlib import closing

import pytest

from band_opencode.confine import bubblewrap
from band_opencode.confine.network import proxy
from band_opencode.confine.network.dialling import is_exempt
from band_opencode.confine.network.wiring import FOR_A_PROGRAM, FOR_COMMANDS
from band_opencode.core.events import HostRefused
from band_opencode.core.hosts import Destination
from band_opencode.core.jobs import RunProgram
from tests.confine.test_sandbox import Room, output_of
from tests.support.site import Site
from tests.support.tls import HOST, pipe, self_signed
from tests.support.world import git


class NetworkedRoom(Room):
    async def reach(self, line, *allow, as_a_program=False):
        """Runs a command while the room's proxy is up."""
        self.refused, bwrap = [], shutil.which("bwrap")
        with closing(self.open(network_allow=allow).boundary) as boundary:
            view, job = boundary.view, RunProgram(None, ("bash", "-c", line), str(self.project), 60)
            command = bubblewrap.around_program(bwrap, view, job).argv
            if not as_a_program:
                inside = (*bubblewrap.with_only(view.environment), *bubblewrap.around_command(view), *job.argv)
                command = (*bubblewrap.around_server(bwrap, view, ()), "--chdir", self.project, "--", *inside)
            name = FOR_A_PROGRAM if as_a_program else FOR_COMMANDS
            async with proxy.serving(view.network, self.host.environment, self.refused.append, name):
                return await asyncio.to_thread(output_of, *command, timeout=60)


@pytest.fixture
def room(tmp_path):
    return NetworkedRoom(tmp_path / ("long" * 25))  # longer than a socket's path may be


@pytest.fixture(autouse=True)
def looked_up(monkeypatch):
    """No resolver is asked: `outside.*` has no address, and every other name is loopback."""
    names, real = [], socket.getaddrinfo

    def look_up(host, port, *arguments, **options):
        names.append(host)
        if host.startswith("outside."):
            raise socket.gaierror
        return real("127.0.0.1", port, *arguments, **options)

    monkeypatch.setattr(socket, "getaddrinfo", look_up)
    return names


@pytest.fixture
async def site(tmp_path):
    (folder := tmp_path / "site").mkdir()
    (folder / "page.txt").write_text("the page\n")
    async with Site(folder).serving() as site:
        site.entries = ("*.site.invalid", f"127.0.0.1:{site.port}")
        site.url = f"http://www.site.invalid:{site.port}"
        yield site


@pytest.fixture
async def secure_site(site, room):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(self_signed(room.project))
    async with Site(site.folder).serving(context) as secure:
        yield secure


def publish_packages(site):
    with zipfile.ZipFile(site.folder / "dummy-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("dummy.py", "print('from pip')")
        wheel.writestr("dummy-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: dummy\nVersion: 1\n")
        wheel.writestr("dummy-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr("dummy-1.dist-info/RECORD", "")
    (site.folder / "links.html").write_text('<a href="dummy-1-py3-none-any.whl">dummy</a>')

    package = {"name": "dummy", "version": "1.0.0"}
    with tarfile.open(site.folder / "dummy.tgz", "w:gz") as archive:
        (member := tarfile.TarInfo("package/package.json")).size = len(content := json.dumps(package).encode())
        archive.addfile(member, io.BytesIO(content))
    versions = {"1.0.0": package | {"dist": {"tarball": f"{site.url}/dummy.tgz"}}}
    (site.folder / "dummy").write_text(json.dumps({"name": "dummy", "versions": versions}))


async def test_pip_npm_and_git_work_through_it(room, site):
    publish_packages(site)
    git(site.folder, "clone", "-q", "--bare", room.project, "library.git")
    git(site.folder / "library.git", "update-server-info")
    output = await room.reach(
        f"""
        pip install -q --no-index --find-links {site.url}/links.html --trusted-host www.site.invalid -t lib dummy
        python3 lib/dummy.py
        npm install --silent --no-audit --no-update-notifier --prefix . --registry {site.url} dummy && ls node_modules
        git clone -q {site.url}/library.git && git -C library log --format=%s
        """,
        *site.entries,
    )
    assert (output.splitlines()[-3:], room.refused) == (["from pip", "dummy", "Start"], []), output


@pytest.mark.parametrize("as_a_program", [False, True])
async def test_what_is_not_listed_is_refused_and_named(room, site, looked_up, as_a_program):
    line = f"""
        curl -sL '{site.url}/go?to=http://other.invalid/' -o /dev/null; curl -s https://other.invalid/
        curl -s http://www.site.invalid:1/ -o /dev/null
        curl -s --noproxy '' http://localhost:2/ -o /dev/null
        exit 3"""
    output = await room.reach(line, *site.entries, as_a_program=as_a_program)
    assert room.refused == [
        HostRefused("other.invalid"),
        HostRefused("www.site.invalid:1", "127.0.0.1:1"),
        HostRefused("localhost:2"),
    ]
    assert (output.count("The sandbox refused"), "`other.invalid`" in output) == (3, True)
    assert "other.invalid" not in looked_up


async def test_a_listed_name_does_not_open_loopback_and_nothing_goes_round_the_proxy(room, site):
    line = f"curl -s {site.url}/page.txt; curl -s 127.0.0.1:{site.port}/page.txt; echo status $?"
    output = await room.reach(line, "www.site.invalid")
    assert ("leads to the private address" in output, "status 7" in output, site.requests) == (True, True, [])


async def test_tls_and_large_bodies_pass_and_a_name_is_looked_up_once(room, site, secure_site, looked_up):
    line = f"""
        curl -s --cacert self-signed.pem https://{HOST}:{secure_site.port}/page.txt
        head -c 3000000 /dev/urandom > sent
        curl -s --data-binary @sent {site.url}/echo | cmp - sent && echo same
        curl -s --data-binary @sent -H 'Transfer-Encoding: chunked' {site.url}/echo | cmp - sent && echo same"""
    output = await room.reach(line, *site.entries, HOST, f"127.0.0.1:{secure_site.port}")
    assert (output, looked_up.count(HOST)) == ("the page\nsame\nsame\n", 1)


@pytest.mark.parametrize("as_a_program", [False, True])
async def test_it_reaches_its_own_server_and_a_listed_service_with_no_proxy(room, site, as_a_program):
    line = f"""
        echo own > file; python3 -m http.server 8123 --bind 127.0.0.1 &> /dev/null &
        until curl -s localhost:8123/file; do sleep 0.05; done; kill $!
        for host in localhost db.invalid; do curl -s --noproxy '*' $host:{site.port}/page.txt; done"""
    output = await room.reach(line, f"localhost:{site.port}", f"db.invalid:{site.port}", as_a_program=as_a_program)
    assert output == "own\nthe page\nthe page\n"


async def test_a_command_runs_as_it_would_with_no_doorway_and_cannot_see_it(room):
    line = "yes | head -1; echo ${LC_CTYPE-} ${LD_LIBRARY_PATH-}; ls /proc/$$/fd; ls -d /.band-opencode"
    *output, complaint = (await room.reach(line)).splitlines()
    assert (output, "No such file" in complaint) == (["y", "", "0", "1", "2"], True)


async def test_the_companys_proxy_is_used_and_its_login_stays_outside(room, site, secure_site):
    heads = []

    async def company(reader, writer):
        heads.append(head := await reader.readuntil(b"\r\n\r\n"))
        is_tunnel = head.startswith(b"CONNECT")
        from_site, to_site = await asyncio.open_connection("127.0.0.1", (secure_site if is_tunnel else site).port)
        writer.write(b"HTTP/1.1 200 OK\r\n\r\n") if is_tunnel else to_site.write(head)
        await asyncio.gather(pipe(reader, to_site), pipe(from_site, writer))

    async with await asyncio.start_server(company, "127.0.0.1", 0) as server:
        url = f"http://user:dummy%40login@127.0.0.1:{server.sockets[0].getsockname()[1]}"
        room.host.environment.update(HTTPS_PROXY=url, http_proxy=url, NO_PROXY="outside.near.invalid")
        line = """
            curl -sk https://outside.invalid/page.txt http://outside.invalid/page.txt
            curl -s http://outside.near.invalid/ http://outside.other.invalid/ http://www.near.invalid/
            env; cat /proc/*/environ /proc/*/cmdline"""
        output = await room.reach(line, "outside.invalid", "*.near.invalid")
    assert [head.split()[1] for head in heads] == [b"outside.invalid:443", b"http://outside.invalid:80/page.txt"]
    assert all(b64encode(b"user:dummy@login") in head for head in heads)
    assert (output.count("the page"), "has no address" in output, "login" in output) == (2, True, False)
    assert [refusal.host for refusal in room.refused] == ["outside.other.invalid", "www.near.invalid"]


def test_no_proxy_is_read_as_other_programs_read_it():
    hosts = ("a.example", "b.a.example", "ba.example", "10.1.2.3", "c.example")
    exempt = [
        host for host in hosts if is_exempt(Destination(host, 443), ".a.example, 10.0.0.0/8,c.example:80,<local>")
    ]
    assert (exempt, is_exempt(Destination("d", 80), "*")) == (["a.example", "b.a.example", "10.1.2.3"], True)


async def test_a_bad_request_is_answered_and_many_at_once_wait_their_turn(room, site, monkeypatch):
    monkeypatch.setattr(proxy, "MAX_CONNECTIONS", 2)
    line = f"""
        for head in nonsense 'GET /page HTTP/1.1' 'POST {site.url}/ HTTP/1.1\\r\\nContent-Length: -1'; do
            exec 3<> /dev/tcp/127.0.0.1/${{http_proxy##*:}}; printf "$head\\r\\n\\r\\n" >&3; head -1 <&3
        done
        curl -s --no-progress-meter --parallel --parallel-immediate '{site.url}/page.txt?[1-20]'"""
    output = await room.reach(line, *site.entries)
    assert (output.count("400 Bad Request"), output.count("the page")) == (3, 20)
