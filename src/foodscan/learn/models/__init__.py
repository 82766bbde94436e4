"""Network definitions. Each `forward` maps a batch to the weighted terms of its loss.

The attribute names of these modules are the keys in users' weight files, so renaming one breaks existing runs.
"""
