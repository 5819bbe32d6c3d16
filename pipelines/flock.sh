#!/usr/bin/env bash
# Runs a command under a shared (-s) or exclusive (-x) lock, on a system without flock(1), such as macOS.
# Usage: flock.sh -s|-x PATH COMMAND...
exec perl -MFcntl=:flock -e '
    my ($mode, $path, @command) = @ARGV;
    $^F = 1024;  # Keep the locked file open in the command, so that the lock lasts as long as it does.
    open(my $file, "<", $path) or die "flock.sh: $path: $!\n";
    flock($file, $mode eq "-s" ? LOCK_SH : LOCK_EX) or die "flock.sh: $path: $!\n";
    exec { $command[0] } @command or die "flock.sh: $command[0]: $!\n";
' -- "$@"
