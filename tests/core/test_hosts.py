"""Which hosts a confined room may reach, and who hears of a refusal. Nothing here is dialled."""

import pytest
from pydantic import ValidationError

from band_opencode.core.events import HostRefused
from band_opencode.core.hosts import Allowed, Destination
from band_opencode.core.policy import Policy
from tests.support.rules import Scene

ALLOWED = Allowed(["Git.example.com", "*.example.org", "db.internal:5432", "localhost:8000", "10.1.0.0/16", "fd00::1"])


def destinations(text):
    return [Destination.of(host, int(port)) for host, _, port in (one.rpartition(":") for one in text.split())]


def test_the_registries_and_the_entries_are_listed_and_nothing_like_them():
    listed = """pypi.org:443 registry.npmjs.org:80 GIT.example.com.:22 a.b.example.org:443 db.internal:5432
        127.0.0.1:8000 ::1:8000 10.1.2.3:80 ::ffff:10.1.2.3:80 fd00::1:443"""
    others = """pypi.org:22 upload.pypi.org:443 a.git.example.com:443 example.org:443 badexample.org:443
        db.internal:5433 localhost:8001 127.0.0.2:8000 10.2.0.1:80"""
    assert [one for one in destinations(listed) if not ALLOWED.lists(one)] == []
    assert [one for one in destinations(others) if ALLOWED.lists(one)] == []


def test_a_name_may_lead_only_to_a_public_address_or_a_listed_one():
    fit = "93.184.216.34:443 2606:2800:220:1::1:443 64:ff9b::5db8:d822:443 10.1.2.3:5432 127.0.0.1:8000"
    unfit = """127.0.0.1:443 0.0.0.0:8000 10.2.0.1:443 172.16.0.1:443 192.168.1.1:443 169.254.169.254:80 100.64.0.1:80
        224.0.0.1:80 ::1:443 :::443 fe80::1:80 fd00::2:80 fec0::1:80 ::ffff:127.0.0.1:80 64:ff9b::a02:1:80
        2002:7f00:1::1:80 ::127.0.0.1:80"""
    assert [one for one in destinations(fit) if not ALLOWED.may_dial(one)] == []
    assert [one for one in destinations(unfit) if ALLOWED.may_dial(one)] == []


@pytest.mark.parametrize("host", ["", "2130706433", "0x7f.1", "a b.example.org", "a\n.example.org", "fe80::1%eth0"])
def test_an_odd_spelling_is_no_host(host):
    with pytest.raises(ValueError, match="not a host"):
        Destination.of(host, 80)


@pytest.mark.parametrize(
    "entry",
    ["", "*", "https://a.example", "a.example/b", "a.*.example", "a.example:0", "a.example:70000", "10.1.2", "a,b"],
)
def test_a_mistyped_entry_is_named(entry):
    with pytest.raises(ValidationError, match="must list hosts such as") as raised:
        Policy(directory="/", network_allow=[entry])
    assert f"{entry!r} is not one" in str(raised.value)


@pytest.mark.parametrize("entry", ["localhost", "127.0.0.1", "[::1]"])
def test_this_host_is_listed_only_by_port(entry):
    with pytest.raises(ValidationError, match="must name the port"):
        Policy(directory="/", network_allow=[entry])


def test_the_room_hears_of_each_host_once_in_a_turn_and_the_history_has_them_all():
    scene, hosts = Scene(approval_mode="auto_accept"), [f"{number}.example.com" for number in range(12)]
    for turns in (1, 2):
        scene.start_turn()
        for host in (hosts[0], *hosts):
            scene.tell(HostRefused(host))
        scene.finish()
        told = "".join(map(str, scene.notes("thought")))
        assert (told.count("`0.example.com`"), told.count("The sandbox refused")) == (turns, 10 * turns)
    assert [entry.refused_hosts for entry in scene.history] == [tuple(hosts)] * 2
