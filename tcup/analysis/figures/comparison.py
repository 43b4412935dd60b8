from tcup.analysis.plots import comparison_figures

__all__ = ["comparison_figures"]
