"""What a plug-in sees: Trainable, Stage, Context and Settings."""
