#!/usr/bin/env bash
# Prints the name, size and modification time of each file in FOLDER, but for hidden files and those in SKIPPED.
# Usage: folder-state.sh FOLDER [SKIPPED]
files=(-type f ! -name '.*')
if (($# > 1)); then
    files=(-samefile "$2" -prune -o "${files[@]}")
fi

if find /dev/null -printf '' 2> /dev/null; then
    find -L "$1" "${files[@]}" -printf '%P %s %T@\n'
else # Only GNU find has -printf. macOS has Perl.
    find -L "$1" "${files[@]}" -print0 |
        perl -MTime::HiRes=stat -0ne 'chomp; printf "%s %d %.6f\n", $_, (stat $_)[7, 9]'
fi
