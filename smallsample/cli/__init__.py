"""The command-line interface, with one module per command. `app` lists the commands.

A command's module imports NumPy, pandas and the lower layers with `lazy import`. That keeps its
`--help` fast, and lets the memory limit be checked before those libraries load.
"""
