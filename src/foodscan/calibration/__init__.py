"""Scale calibration of a scanner from its scan of a cube."""
