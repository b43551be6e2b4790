"""The tf-gym command: one thin file a subcommand."""
