"""DSTC2 and Frames: corpora whose system turns are labelled with dialogue acts."""
