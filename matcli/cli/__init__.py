"""The command line, with one thin module for each stage. Only this package knows click, prints or exits."""
