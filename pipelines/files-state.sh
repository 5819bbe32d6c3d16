#!/usr/bin/env bash
# Prints the size and date of each input file among a stage's options. Usage: files-state.sh MATCLI WORD...
matcli=$1
shift
while (($#)); do
    case $1 in
        # These name outputs, which would make their recipe run again and again.
        --report | --plot | --save | --confidence) shift ;;
        --report=* | --plot=* | --save=* | --confidence=*) ;;
        *)
            file=${1#--*=}
            if [ -f "$file" ]; then
                stat -L -c '%s %y' -- "$file"
                case ${file,,} in
                    *.vrt) eval "$matcli info \"\$file\"" ;; # Its description changes with its sources.
                    *.shp) stat -L -c '%s %y' -- "${file%.*}".* ;;
                esac
            fi
            ;;
    esac
    shift
done
