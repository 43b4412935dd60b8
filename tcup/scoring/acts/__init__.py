"""The metrics of DSTC2 and Frames."""
