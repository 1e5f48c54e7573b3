# Runs a command, and ends it if it takes too much: MEMORY_MB PROCESSES SCRATCH_MB IS_SIZED COMMAND...
# It is the sandbox's first process, so the command cannot kill it, and everything in there ends when it does.
# To watch memory and processes it starts no program, since there may be no memory or process left for one.
memory_mb=$1 processes=$2 scratch_mb=$3 is_sized=$4
shift 4

stop() {
    echo "The sandbox stopped this command: $1." >&2
    exit 137
}

# Whether these fields of each process's file add up to more than the limit.
add_up_to_too_much() {
    local fields=$1 file name kb total_kb=0
    shift
    for file; do
        while read -r name kb _; do
            [[ " $fields " == *" $name "* ]] && ((total_kb += kb))
        done < "$file"
    done 2> /dev/null
    ((total_kb > memory_mb * 1024))
}

# The quick count takes a page once for each process that shares it, so the exact one has to confirm it.
uses_too_much_memory() {
    local file exact=()
    add_up_to_too_much "RssAnon: RssShmem: VmSwap:" /proc/[0-9]*/status || return
    for file in /proc/[0-9]*/smaps_rollup; do
        { : < "$file"; } 2> /dev/null && exact+=("$file") || exact+=("${file%/*}/status") # a process can hide it
    done
    add_up_to_too_much "Pss_Anon: Pss_Shmem: SwapPss: RssAnon: RssShmem: VmSwap:" "${exact[@]}"
}

find_scratch() {
    local device root folder options rest
    while read -r _ _ device root folder options rest; do
        [[ $root == / && $options == rw* && $rest == *"- tmpfs "* ]] || continue
        printf -v "scratch[$device]" %b "${folder//\\/\\0}" # a space is written as \040
    done < /proc/self/mountinfo
}

# Scratch folders are memory too. They outlast a command, so one may still empty what is too full, but not add to it.
watch_scratch() {
    local blocks free size folder mb total_mb=0 cure="Remove files, or use the work folder"
    ((${#scratch[@]})) || find_scratch
    while read -r blocks free size folder; do
        ((mb = (blocks - free) * size >> 20, total_mb += mb))
        ((mb <= scratch_mb || mb <= ${last_mb[$folder]:-mb})) || stop "$folder is full: it holds $scratch_mb MB. $cure"
        last_mb[$folder]=$mb
    done < <(command -p stat -f -c '%b %f %S %n' "${scratch[@]}" 2> /dev/null)
    ((total_mb <= memory_mb || total_mb <= ${last_mb[all]:-total_mb})) ||
        stop "/tmp, ~ and the other scratch folders hold over $memory_mb MB together. $cure"
    last_mb[all]=$total_mb
}

declare -A scratch=() last_mb=()
((is_sized)) || watch_scratch # bubblewrap before 0.7 gives them no size, so a short command is checked too
ulimit -u $((2 * processes)) 2> /dev/null # for what grows faster than it is watched
exec 4>&1 5>&2 6<&0
exec 3< <({ "$@" >&4 2>&5 <&6 4>&- 5>&- 6<&-; echo $?; } 2> /dev/null)
exit_code=
while true; do
    read -r -t 0.25 -u 3 digits
    status=$? exit_code+=$digits # on a busy host, the timeout can strike in the middle of the line
    ((status > 128)) || break
    threads=(/proc/[0-9]*/task/*)
    ((${#threads[@]} <= processes)) || stop "it had over $processes processes and threads"
    ! uses_too_much_memory || stop "it used over $memory_mb MB of memory, the limit that confine_memory_mb sets"
    watch_scratch
done
[ -n "$exit_code" ] || exit 137 # the command has killed its own parent
((is_sized)) || watch_scratch

if ((exit_code)); then
    for folder in /tmp /var/tmp /dev/shm "$HOME"; do
        [ "$(stat -f -c %a "$folder" 2> /dev/null)" != 0 ] ||
            echo "The sandbox's $folder is full: it holds $scratch_mb MB. Remove files, or use the work folder." >&2
    done
fi
exit "$exit_code"
