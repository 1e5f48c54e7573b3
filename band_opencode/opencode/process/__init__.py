"""OpenCode as a child process of ours."""
