"""Each option, declared once: the command line, HTTP, config files and the manual read it here."""
