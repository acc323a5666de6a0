"""From an expression to its result, within a budget. It knows nothing of click, rich or any one op.

expression  what is to be computed      gradient  more of it, by a reverse sweep
plan        in which order              cuts      how a step that does not fit is cut
run         step by step                chain     row-wise steps, block by block
storage     where values are meanwhile: in memory, in their files, or spilled
labels      the one rule that matches and carries them
delivery    a value's blocks, to write  scan      the same rows of several values
"""
