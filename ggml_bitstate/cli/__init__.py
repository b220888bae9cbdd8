"""The `bitstate` command."""
