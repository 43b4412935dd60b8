from tcup.analysis.charts import picture

__all__ = ["picture"]
