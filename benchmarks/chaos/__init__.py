"""Random faults against the real daemon and the real OpenCode, judged from Band's record and the files on disk."""
