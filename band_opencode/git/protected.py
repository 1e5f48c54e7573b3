"""Shell functions for the files that a sandbox keeps read-only: OpenCode's config and the project's hooks.

When others change one, git in the sandbox cannot write it. It then gets the change in git alone, and the folder keeps
the old file, which must never be committed as the model's work.
"""

from band_opencode.core.policy import Policy

# As `git add --all`, without what only the sandbox keeps from being written.
ADD_ALL = r"""
add_all() {
    {
        printf '%s\0' "$@"
        git ls-files -z --modified --others --exclude-standard -- "$@" | xargs -0 -r sh -c 'for path; do
            there=./$path
            until [ -e "$there" ] || [ -L "$there" ]; do there=${there%/*}; done
            [ -w "$there" ] || [ -z "$(find "$there" -prune ! -type l -perm -u+w)" ] ||
                printf ":(exclude,literal)%s\0" "$path"
        done' sh
    } | git add --all --pathspec-from-file=- --pathspec-file-nul
}
"""
# `skip_protected FROM TO` stages those that differ, and has git leave the files alone.
# `commit_protected OTHER` does so before a merge, which then finds the same change on both sides.
_IN_A_SANDBOX = r"""
changed_protected() {
    hooks=$(git config core.hooksPath)
    case $hooks in "" | /* | "~"* | *..*) hooks=.opencode ;; esac
    git diff -z --name-only --no-renames "$1" "$2" -- \
        ':(glob)**/opencode.json' ':(glob)**/opencode.jsonc' ':(glob)**/.opencode/**' "${hooks%/_}"
}
skip_protected() {
    changed_protected "$1" "$2" | xargs -0 -r git --literal-pathspecs reset --quiet "$2" --
    changed_protected "$1" "$2" | xargs -0 -r git --literal-pathspecs ls-files -z -- |
        git update-index -z --skip-worktree --stdin
}
commit_protected() {
    fork=$(git merge-base HEAD "$1") && git diff --cached --quiet || return
    [ "$(changed_protected "$fork" HEAD | wc -c)" = 0 ] && skip_protected "$fork" "$1" || return
    git diff --cached --quiet ||
        git update-ref HEAD "$(git commit-tree -p HEAD -m "Take in changes to protected files" "$(git write-tree)")"
}
"""
_OUTSIDE = "skip_protected() { :; }; commit_protected() { :; }\n"


def with_functions(script: str, policy: Policy) -> str:
    """For a script that is run at the top of a worktree."""
    return (_IN_A_SANDBOX if policy.is_confined else _OUTSIDE) + script
