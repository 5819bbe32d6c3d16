"""One thin module per stage; the only place that knows click, prints or exits."""
