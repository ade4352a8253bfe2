"""The scores that take time: a judge's, the PandaProbe platform's, and users' own metrics."""
