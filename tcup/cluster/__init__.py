"""Ray: starting or joining it, running stages on Tune and Train, and checking launcher configs."""
