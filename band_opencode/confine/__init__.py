"""`confine = true`: an OpenCode of the room's own inside bubblewrap, with its commands in a second sandbox inside that.

`view` decides which files exist in there, and `work_folder` which of the project's are writable. `toolchains` and
`caches` add to the home folder, and `throwaway` stands in for git's files during a set-up. `protected` names the files
that git or OpenCode would run outside. A `boundary` is all that for one turn or program, and `protection` keeps a
room's. `bubblewrap` builds the command lines, and `launcher` starts and checks the server, which loads `guard`. `host`
gives each room its process, and `network` its proxy.
"""
