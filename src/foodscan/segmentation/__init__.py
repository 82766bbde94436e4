"""Detection of the table, the plate and tableware, shared by fusion, measurement and estimation. There is no I/O."""
