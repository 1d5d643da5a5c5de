"""One file for each command. Each imports torch inside its function, to keep `--help` fast."""
