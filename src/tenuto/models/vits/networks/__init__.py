"""The networks of VITS."""
