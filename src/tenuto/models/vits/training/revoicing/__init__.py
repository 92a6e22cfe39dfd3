"""The `revoice` recipe: what the recordings teach a revoicer, and how."""
