"""From a file to rows, for every command."""
