"""What the commands do, for Python callers: files in, files out."""
