"""One module a command, each with a function `run_command`. Heavy imports go inside it."""
