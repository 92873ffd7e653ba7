"""The ``pymc-robust`` command."""
