#!/usr/bin/env bash
# Prints the size and modification time of each input file that a stage's options name.
# Usage: files-state.sh MATCLI WORD...

size_and_time() {
    if stat -c '' /dev/null > /dev/null 2>&1; then
        stat -L -c '%s %y' -- "$@"
    else # Only GNU stat has -c. macOS has Perl.
        perl -MTime::HiRes=stat -e 'printf "%d %.6f\n", (stat $_)[7, 9] for @ARGV' -- "$@"
    fi
}

matcli=$1
shift
while (($#)); do
    case $1 in
        # These options name outputs. Counting those would make their recipe run again and again.
        --report | --plot | --save | --confidence) shift ;;
        --report=* | --plot=* | --save=* | --confidence=*) ;;
        *)
            file=${1#--*=}
            if [ -f "$file" ]; then
                size_and_time "$file"
                case $file in
                    *.[vV][rR][tT]) eval "$matcli info \"\$file\"" ;; # A VRT's description changes with its sources.
                    *.[sS][hH][pP]) size_and_time "${file%.*}".* ;;   # A Shapefile has several parts.
                esac
            fi
            ;;
    esac
    shift
done
