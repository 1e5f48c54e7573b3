"""`confine = true`: an OpenCode of the room's own inside bubblewrap, with its commands in a second sandbox inside that.

`view` decides which files exist in there, and `workspace` which of the project's are writable. `protected` names the
files that git or OpenCode would run outside. A `boundary` is those three for one turn or program, and `protection`
keeps a room's. `bubblewrap` builds the command lines, and `launcher` starts and checks the server, which loads
`guard`. `runtime` is the room's side of it.
"""
