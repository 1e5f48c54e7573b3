"""The network of a room that leaves `network` unset: only listed hosts, through a proxy in the bridge.

A command has a loopback of its own and nothing else. `doorway` opens the proxy's port there, and hands the listening
socket out to `proxy`, so nothing inside copies bytes. Only then does it start the command's sandbox, which has no way
to the bridge's Unix sockets: whoever can pass it a descriptor can stall it. `wiring` has the paths and variables.
`exchange` speaks HTTP on one connection, and `dialling` checks a destination and connects to it.
The web tools run in OpenCode's process, and `guard/web.js` sends their requests to the same proxy.
"""
