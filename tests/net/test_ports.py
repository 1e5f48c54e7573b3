import socket
from contextlib import ExitStack

from band_opencode.net.ports import ReservedPort
from band_opencode.opencode.process.launching import Address


def test_nobody_else_is_given_the_port_of_a_child_that_has_yet_to_listen():
    """Without the reservation, about seven of these collide."""
    addresses = [Address("password") for _ in range(100)]
    with ExitStack() as stack:
        others = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(500)]
        taken = {f"http://127.0.0.1:{other.getsockname()[1]}" for other in others}
    assert taken.isdisjoint(address.url for address in addresses)


def test_a_server_that_names_the_port_can_take_it_again_and_again():
    port = ReservedPort()
    for _ in range(2):
        with socket.socket() as early:
            assert early.connect_ex(("127.0.0.1", port.number)) != 0
        with socket.create_server(("127.0.0.1", port.number)), socket.socket() as client:
            assert client.connect_ex(("127.0.0.1", port.number)) == 0
