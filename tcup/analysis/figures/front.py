from tcup.analysis.plots import Published, front_figure

__all__ = ["Published", "front_figure"]
