"""Any task-oriented corpus in the unified format of ConvLab-3 (Zhu et al., 2023)."""
